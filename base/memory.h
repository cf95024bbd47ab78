#pragma once

#include <stddef.h>

// `calloc` for arrays that are swept whole: large ones ask for huge pages, which take fewer faults and address
// translations. Release with `free`.
void *hs_calloc_large(size_t count, size_t size);
