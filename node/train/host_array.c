#include "node/train/host_array.h"

#include "base/macros.h"
#include "base/random.h"
#include "kernels/bf16.h"

HS_VECTORISED float *hs_host_array_view(const hs_host_array *array, uint64_t offset, size_t count, float *room) {
    if (!array->is_bf16)
        return hs_host_array_at(array, offset);
    const hs_bf16 *items = hs_host_array_at(array, offset);
    for (size_t i = 0; i < count; i++)
        room[i] = hs_bf16_to_float(items[i]);
    return room;
}

HS_VECTORISED void hs_host_array_write(const hs_host_array *array, uint64_t offset, size_t count, const float *values) {
    if (!array->is_bf16) {
        if (values != hs_host_array_at(array, offset))
            memcpy(hs_host_array_at(array, offset), values, count * sizeof *values);
        return;
    }
    hs_bf16 *items = hs_host_array_at(array, offset);
    for (size_t i = 0; i < count; i++)
        items[i] = hs_bf16_nearest(values[i]);
}

HS_VECTORISED void hs_host_array_round(const hs_host_array *array, uint64_t offset, size_t count, float *values) {
    if (!array->is_bf16)
        return;
    const uint32_t key = (uint32_t)hs_random_at(0, offset);
    for (size_t i = 0; i < count; i++)
        values[i] = hs_bf16_to_float(hs_bf16_stochastic(values[i], hs_rounding_noise(key, (uint32_t)i)));
}
