#include "base/memory.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { ALIGNMENT = 256, PAGE = 4096, HUGE_PAGE = 2 << 20 };

// calloc leaves large blocks untouched, which no aligned allocator does. The block's own address is kept just before
// the aligned one.
void *hs_array_allocate(size_t bytes) {
    char *block = calloc(1, bytes + ALIGNMENT);
    if (!block)
        return NULL;
    char *array = block + (ALIGNMENT - (uintptr_t)block % ALIGNMENT);
    memcpy(array - sizeof block, &block, sizeof block);
    if (bytes >= HUGE_PAGE)
        madvise(array + (PAGE - (uintptr_t)array % PAGE), bytes - PAGE, MADV_HUGEPAGE);
    return array;
}

void hs_array_free(void *array) {
    if (array)
        free(((void **)array)[-1]);
}
