#include "node/model/device.h"

#include "base/file.h"
#include "base/log.h"
#include "base/macros.h"

#include <stdlib.h>

// The number after `label` at the start of a line, or `otherwise`.
static uint64_t number_in(const char *path, const char *label, uint64_t otherwise) {
    FILE *file = fopen(path, "re");
    char line[256], *end;
    while (file && fgets(line, sizeof line, file)) {
        if (strncmp(line, label, strlen(label)) != 0)
            continue;
        const uint64_t number = strtoull(line + strlen(label), &end, 10);
        if (end > line + strlen(label))
            otherwise = number;
        break;
    }
    if (file)
        fclose(file);
    return otherwise;
}

// The least room in a control group and those above it. Cached files give way, so only anonymous memory counts as used.
static uint64_t room_in_group(const char *root, char *group, const char *limit_file, const char *used_label) {
    uint64_t room = UINT64_MAX;
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        const uint64_t limit = number_in(hs_path_of("%s%s/%s", root, group, limit_file).text, "", UINT64_MAX);
        const uint64_t used = number_in(hs_path_of("%s%s/memory.stat", root, group).text, used_label, 0);
        room = HS_MIN(room, limit - HS_MIN(used, limit));
    }
    return room;
}

// What this process has, and what it could still get. libuv 1.44 knows neither available memory nor version 2 groups.
static uint64_t host_memory(void) {
    const uint64_t unknown = UINT64_MAX / 4096;
    uint64_t room = number_in("/proc/meminfo", "MemAvailable:", unknown) * 1024;
    FILE *groups = fopen("/proc/self/cgroup", "re");
    for (char line[PATH_MAX]; groups && fgets(line, sizeof line, groups);) {
        line[strcspn(line, "\n")] = '\0';
        char *old_style = strstr(line, ":memory:");
        uint64_t in_group = room;
        if (!strncmp(line, "0::", 3))
            in_group = room_in_group("/sys/fs/cgroup", line + 3, "memory.max", "anon ");
        else if (old_style)
            in_group = room_in_group("/sys/fs/cgroup/memory", old_style + 8, "memory.limit_in_bytes", "total_rss ");
        room = HS_MIN(room, in_group);
    }
    if (groups)
        fclose(groups);
    // The rest of the machine needs a little too.
    return room / 20 * 19 + number_in("/proc/self/status", "VmRSS:", 0) * 1024;
}

// A limit of 0 is none.
static uint64_t within(uint64_t bytes, uint64_t limit) {
    return limit ? HS_MIN(bytes, limit) : bytes;
}

hs_target hs_target_here(const hs_compute_settings *compute, int threads, const hs_device *gpu) {
    hs_target target = {.is_host = !gpu, .threads = threads};
    target.host_budget = within(host_memory(), compute->memory && !gpu ? compute->memory : compute->host_share);
    if (gpu) {
        target.type = gpu->type;
        target.device_budget = within(gpu->free_bytes, compute->memory ? compute->memory : compute->card_share);
    } else {
        target.may_narrow = compute->precision == HS_PRECISION_AUTO && hs_cpu_best_level() != HS_CPU_AVX512_BF16;
        target.type = target.may_narrow || compute->precision == HS_PRECISION_FP32 ? HS_TYPE_FP32 : HS_TYPE_BF16;
    }
    return target;
}

int hs_gpu_count(const char *device, hs_error *err) {
#ifdef HS_WITH_CUDA
    const int count = hs_cuda_count(err);
#else
    const int count = hs_fail(err, "this hearsay was built without CUDA; install the CUDA Toolkit and build it again");
#endif
    if (!count)
        hs_fail_in(err, "node.device is %s, but there is no GPU to use", device);
    return count;
}

#ifdef HS_WITH_CUDA
static int card_named(const char *name) {
    return strchr(name, ':') ? (int)strtol(strchr(name, ':') + 1, NULL, 10) : 0;
}

static bool open_card(const hs_model_options *options, const char *name, hs_device **gpu, hs_error *err) {
    const bool automatic = !strcmp(name, "auto");
    if (!hs_gpu_count(name, err))
        return automatic;
    const int index = card_named(name);
    const hs_type type = options->compute->precision == HS_PRECISION_FP32 ? HS_TYPE_FP32 : HS_TYPE_BF16;
    *gpu = hs_cuda_open(index, type, err);
    if (!*gpu && automatic) {
        hs_warn("using the CPU: %s", err->message);
        return true;
    }
    if (*gpu && options->batch)
        *gpu = hs_check_device(*gpu, options->shape, err) ? hs_cuda_open(index, type, err) : NULL;
    return *gpu;
}

// The least that falls to a node, or 0 if no card is shared. The nodes themselves report a card that does not work.
static uint64_t card_share(const char *name, size_t nodes) {
    const int cards = strcmp(name, "cpu") != 0 ? hs_cuda_count(&(hs_error){0}) : 0, first = card_named(name);
    const int used = strcmp(name, "cuda:all") == 0 ? cards : 1;
    if (first >= cards || nodes <= (size_t)used)
        return 0;
    uint64_t least = UINT64_MAX;
    for (int i = 0; i < used; i++) {
        const uint64_t share = hs_cuda_free_bytes(first + i) / HS_CEIL_DIV(nodes - (size_t)i, (size_t)used);
        least = HS_MIN(least, share);
    }
    return least;
}
#endif

void hs_share_memory(hs_compute_settings *compute, size_t nodes) {
    compute->host_share = nodes > 1 ? host_memory() / nodes : 0;
#ifdef HS_WITH_CUDA
    compute->card_share = compute->memory ? 0 : card_share(compute->device ? compute->device : "auto", nodes);
#endif
}

bool hs_open_gpu(const hs_model_options *options, hs_device **gpu, hs_error *err) {
    const char *name = options->compute->device ? options->compute->device : "auto";
    *gpu = NULL;
    if (!strcmp(name, "cpu"))
        return true;
#ifdef HS_WITH_CUDA
    return open_card(options, name, gpu, err);
#else
    return !strcmp(name, "auto") || hs_gpu_count(name, err);
#endif
}
