// One number for each parameter in host memory, as fp32 or bf16, read and written a range at a time as floats.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    void *data;
    bool is_bf16;
} hs_host_array;

static inline size_t hs_host_item_size(bool is_bf16) {
    return is_bf16 ? sizeof(uint16_t) : sizeof(float);
}

static inline void *hs_host_array_at(const hs_host_array *array, uint64_t offset) {
    return (char *)array->data + offset * hs_host_item_size(array->is_bf16);
}

// The range itself if it is fp32, or else a copy in `room`. Write it back after changing it.
float *hs_host_array_view(const hs_host_array *array, uint64_t offset, size_t count, float *room);
// Rounds to the nearest.
void hs_host_array_write(const hs_host_array *array, uint64_t offset, size_t count, const float *values);
// Rounds `values` to what the array can hold, without bias: changes far below bf16's step survive on average. The
// noise depends on the position alone, so the same weights always round the same way.
void hs_host_array_round(const hs_host_array *array, uint64_t offset, size_t count, float *values);
