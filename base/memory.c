#include "base/memory.h"

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { PAGE = 4096, HUGE_PAGE = 2 << 20 };

void *hs_calloc_large(size_t count, size_t size) {
    char *memory = calloc(count, size);
    if (memory && count * size >= HUGE_PAGE)
        madvise(memory + (PAGE - (uintptr_t)memory % PAGE), count * size - PAGE, MADV_HUGEPAGE);
    return memory;
}
