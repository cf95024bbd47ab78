// The CPU as a device: its instruction set, its memory and its threads.
#include "base/memory.h"
#include "kernels/cpu/onednn.h"

#include <dnnl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

// Less work than this is not worth waking a thread for. Several parts a thread even out threads that run late.
enum { ELEMENTS_IN_PART = 16384, PARTS_FOR_THREAD = 4 };

static const struct {
    const hs_cpu_kernels *kernels;
    const char *name;
} levels[] = {
    [HS_CPU_BASELINE] = {&hs_cpu_kernels_baseline, "baseline"},
#ifdef __x86_64__
    [HS_CPU_AVX2] = {&hs_cpu_kernels_avx2, "AVX2"},
    [HS_CPU_AVX512] = {&hs_cpu_kernels_avx512, "AVX-512"},
    [HS_CPU_AVX512_BF16] = {&hs_cpu_kernels_avx512_bf16, "AVX-512"},
#endif
};

hs_cpu_level hs_cpu_best_level(void) {
#ifdef __x86_64__
    // In oneDNN's numbering, an instruction set has the bits of those that it includes.
    const unsigned allowed = dnnl_get_effective_cpu_isa();
    if ((allowed & dnnl_cpu_isa_avx512_core_bf16) == dnnl_cpu_isa_avx512_core_bf16)
        return HS_CPU_AVX512_BF16;
    if ((allowed & dnnl_cpu_isa_avx512_core) == dnnl_cpu_isa_avx512_core)
        return HS_CPU_AVX512;
    if ((allowed & dnnl_cpu_isa_avx2) == dnnl_cpu_isa_avx2 && __builtin_cpu_supports("fma"))
        return HS_CPU_AVX2;
#endif
    return HS_CPU_BASELINE;
}

hs_device *hs_cpu_open(hs_type type, hs_cpu_level level, hs_pool *pool, hs_error *err) {
    const int threads = hs_pool_size(pool);
    hs_cpu *cpu = calloc(1, sizeof *cpu + (size_t)threads * sizeof(hs_cpu_worker));
    if (!cpu) {
        hs_fail_memory(err);
        return NULL;
    }
    // The bf16 kernels multiply in bf16, so fp32 must not use them.
    if (level == HS_CPU_AVX512_BF16 && type == HS_TYPE_FP32)
        level = HS_CPU_AVX512;
    cpu->kernels = levels[level].kernels;
    cpu->widens_products = type == HS_TYPE_BF16 && level != HS_CPU_AVX512_BF16;
    cpu->pool = pool;
    cpu->device = (hs_device){.ops = &cpu->kernels->ops, .type = type, .is_host = true};
    snprintf(cpu->device.name, sizeof cpu->device.name, "CPU (%s, %d thread%s)", levels[level].name, threads,
             threads == 1 ? "" : "s");
    return &cpu->device;
}

void hs_cpu_close(hs_device *device) {
    hs_cpu *cpu = hs_cpu_of(device);
    for (int i = 0; i < hs_pool_size(cpu->pool); i++) {
        hs_array_free(cpu->workers[i].scratch.memory);
        hs_onednn_free(cpu->workers[i].products);
    }
    hs_array_free(cpu->partials.memory);
    free(cpu);
}

void *hs_cpu_allocate(hs_device *device, size_t bytes) {
    (void)device;
    return hs_array_allocate(bytes);
}

void hs_cpu_release(hs_device *device, void *memory) {
    (void)device;
    hs_array_free(memory);
}

void *hs_cpu_grow(hs_cpu *cpu, hs_cpu_scratch *scratch, size_t bytes) {
    if (!scratch->memory || bytes > scratch->size) {
        hs_array_free(scratch->memory);
        *scratch = (hs_cpu_scratch){hs_array_allocate(bytes), bytes};
    }
    if (!scratch->memory)
        cpu->failure = "find memory for its kernels; lower train.micro_batch or node.threads";
    return scratch->memory;
}

void hs_cpu_transfer(hs_device *device, void *to, const void *from, size_t bytes) {
    (void)device;
    memcpy(to, from, bytes);
}

static void clear_part(const void *job, const hs_cpu_part *part) {
    memset(*(char *const *)job + part->first, 0, part->end - part->first);
}

void hs_cpu_clear(hs_device *device, void *memory, size_t bytes) {
    hs_cpu *cpu = hs_cpu_of(device);
    hs_cpu_for(cpu, bytes, hs_cpu_parts(cpu, bytes / 64, 1), clear_part, &memory);
}

bool hs_cpu_wait(hs_device *device, hs_error *err) {
    const char *failure = hs_cpu_of(device)->failure;
    return !failure || hs_fail(err, "the CPU back end could not %s", failure);
}

uint64_t hs_cpu_used_bytes(hs_device *device) {
    (void)device;
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage) ? 0 : (uint64_t)usage.ru_maxrss * 1024;
}

void hs_cpu_repeat(hs_device *device, void (*issue)(void *context), void *context) {
    (void)device;
    issue(context);
}

size_t hs_cpu_parts(const hs_cpu *cpu, size_t count, size_t elements) {
    const size_t threads = (size_t)hs_pool_size(cpu->pool);
    const size_t most = HS_MIN(count, threads == 1 ? 1 : threads * PARTS_FOR_THREAD);
    const size_t worthwhile = HS_MIN(most, count * elements / ELEMENTS_IN_PART);
    return HS_MAX(worthwhile, 1);
}

typedef struct {
    hs_cpu *cpu;
    size_t count, parts;
    hs_cpu_task *task;
    const void *job;
} loop;

// Moments of unused tokens decay into the subnormal range, where many processors are a hundred times slower. The
// mode is put back because the codec shares these threads and must round as every other machine does.
static void run_part(void *context, size_t index, int worker) {
    const loop *all = context;
    const hs_cpu_part part = {index, all->count * index / all->parts, all->count * (index + 1) / all->parts, all->cpu,
                              &all->cpu->workers[worker]};
#ifdef __x86_64__
    enum { FLUSH_TO_ZERO = 0x8000, SUBNORMALS_ARE_ZERO = 0x40 };
    const unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | FLUSH_TO_ZERO | SUBNORMALS_ARE_ZERO);
    all->task(all->job, &part);
    _mm_setcsr(mode);
#else
    all->task(all->job, &part);
#endif
}

void hs_cpu_for(hs_cpu *cpu, size_t count, size_t parts, hs_cpu_task *task, const void *job) {
    loop all = {cpu, count, parts, task, job};
    if (!cpu->failure)
        hs_pool_for(cpu->pool, parts, run_part, &all);
}
