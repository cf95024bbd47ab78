// The CUDA runtime's memory. Device memory is one mapping that the host cannot touch. Fresh memory holds NaN,
// addresses are never reused, and AddressSanitizer guards the gaps.
#include "tests/cuda/stand_in.h"

#include <map>
#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

constexpr size_t ARENA_BYTES = (size_t)64 << 30, LARGEST_SPOILED = 4 << 20;
static const size_t GAP = getpagesize();

typedef std::map<uintptr_t, size_t> Ranges;
static Ranges device_ranges, pinned_ranges;
static char *const arena =
    (char *)mmap(nullptr, ARENA_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
static size_t arena_used = GAP, bytes_in_use;

static bool holds(const Ranges &ranges, const void *pointer, size_t size) {
    auto range = ranges.upper_bound((uintptr_t)pointer);
    return range != ranges.begin() && (--range, (uintptr_t)pointer + size <= range->first + range->second);
}

void open_device_memory(bool open) {
    if (device_ranges.empty())
        return;
    char *oldest = (char *)device_ranges.begin()->first - 256;
    require(mprotect(oldest, arena + arena_used - oldest, open ? PROT_READ | PROT_WRITE : PROT_NONE) == 0,
            "mprotect failed");
}

bool is_device_memory(const void *pointer, size_t size) {
    Locked locked;
    return holds(device_ranges, pointer, size);
}

// A word counts as a pointer if it is mapped and lies where Linux puts programs, heaps and stacks.
void refuse_host_pointers(const void *argument, size_t size) {
    for (size_t at = 0; at + sizeof(uintptr_t) <= size; at += sizeof(uintptr_t)) {
        uintptr_t word;
        memcpy(&word, (const char *)argument + at, sizeof word);
        unsigned char resident;
        require(word < 0x500000000000 || word - (uintptr_t)arena < ARENA_BYTES ||
                    mincore((void *)(word - word % getpagesize()), 1, &resident) != 0,
                "a kernel was given a host address");
    }
}

cudaError_t cudaMalloc(void **memory, size_t size) {
    Locked locked;
    require_no_capture();
    if (machine.kernels_fault) // every call repeats the error of a dead context
        return cudaErrorIllegalAddress;
    if (size > machine.memory_bytes || bytes_in_use + size > machine.memory_bytes)
        return cudaErrorMemoryAllocation;
    char *start = arena + arena_used + 256; // no better aligned than is promised
    const size_t span = (size + 2 * GAP) / GAP * GAP;
    ASAN_POISON_MEMORY_REGION(start - 256, 256);
    ASAN_POISON_MEMORY_REGION(start + size, span - 256 - size);
    arena_used += span;
    require(arena_used <= ARENA_BYTES, "the stand-in has run out of addresses");
    device_ranges[(uintptr_t)start] = size;
    open_device_memory(true);
    memset(start, 0xff, size <= LARGEST_SPOILED ? size : 0);
    open_device_memory(false);
    bytes_in_use += size;
    *memory = start;
    return cudaSuccess;
}

cudaError_t cudaFree(void *memory) {
    Locked locked;
    require_no_capture();
    if (!memory)
        return cudaSuccess;
    const auto range = device_ranges.find((uintptr_t)memory);
    require(range != device_ranges.end(), "cudaFree was given what cudaMalloc did not return");
    ASAN_POISON_MEMORY_REGION(memory, range->second); // work that is still queued on it will be caught
    madvise((char *)memory - 256, range->second, MADV_DONTNEED);
    bytes_in_use -= range->second;
    device_ranges.erase(range);
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    Locked locked;
    *free_bytes = machine.memory_bytes - bytes_in_use;
    *total_bytes = machine.memory_bytes;
    return cudaSuccess;
}

cudaError_t cudaDeviceReset(void) {
    Locked locked;
    require(!bytes_in_use, "a reset would free memory that is in use");
    return cudaSuccess;
}

cudaError_t cudaMallocHost(void **memory, size_t size) {
    Locked locked;
    require_no_capture();
    *memory = malloc(size);
    pinned_ranges[(uintptr_t)*memory] = size;
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *memory) {
    Locked locked;
    require(pinned_ranges.erase((uintptr_t)memory), "cudaFreeHost was given what cudaMallocHost did not return");
    free(memory);
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *memory, int value, size_t size, cudaStream_t stream) {
    require_device_memory(memory, size);
    enqueue(stream, [=] { memset(memory, value, size); });
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, cudaMemcpyKind way, cudaStream_t stream) {
    Locked locked;
    require(way == cudaMemcpyHostToDevice || way == cudaMemcpyDeviceToHost, "the stand-in copies to or from the host");
    require_device_memory(way == cudaMemcpyHostToDevice ? to : from, size);
    require(holds(pinned_ranges, way == cudaMemcpyHostToDevice ? from : to, size),
            "a copy through pageable memory would block");
    enqueue(stream, [=] { memcpy(to, from, size); });
    return cudaSuccess;
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
                              size_t height, cudaMemcpyKind way, cudaStream_t stream) {
    require(way == cudaMemcpyDeviceToDevice && width <= to_pitch && width <= from_pitch,
            "a row is wider than its pitch");
    require_device_memory(to, (height - 1) * to_pitch + width);
    require_device_memory(from, (height - 1) * from_pitch + width);
    enqueue(stream, [=] {
        for (size_t row = 0; row < height; row++)
            memcpy((char *)to + row * to_pitch, (const char *)from + row * from_pitch, width);
    });
    return cudaSuccess;
}
