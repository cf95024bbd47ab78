// Zeroed memory for arrays that are swept whole. It is aligned for vector instructions, untouched until it is used,
// and on huge pages where the system allows.
#pragma once

#include <stddef.h>

void *hs_array_allocate(size_t bytes);
// Takes NULL too.
void hs_array_free(void *array);
