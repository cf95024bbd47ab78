#include "kernels/codec/tile.h"

extern const hs_tile_kernels hs_tile_kernels_baseline, hs_tile_kernels_avx2, hs_tile_kernels_avx512;

const hs_tile_kernels *hs_tile_kernels_at(size_t rank) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && !rank--)
        return &hs_tile_kernels_avx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && !rank--)
        return &hs_tile_kernels_avx2;
#endif
    return rank ? NULL : &hs_tile_kernels_baseline;
}
