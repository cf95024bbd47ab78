#include "kernels/codec/flatten.h"

#include "base/macros.h"
#include "kernels/codec/tile.h"

#include <dnnl.h>
#include <math.h>
#include <string.h>

// From the OpenMP runtime that oneDNN is linked with. The setting belongs to the calling thread.
void omp_set_num_threads(int threads);

static const float FLAT_KNEE = 0.5F, WEAK_KNEE = 4, MOST_STRETCH = 4.25F;

// X X' or X' X, whichever is smaller.
static bool gram_of(const float *values, uint32_t rows, uint32_t columns, float *gram) {
    if (rows > columns)
        return !dnnl_sgemm('T', 'N', columns, columns, rows, 1, values, columns, values, columns, 0, gram, columns);
    hs_tile_kernels_at(0)->gram(values, rows, columns, gram);
    return true;
}

static float diagonal_mean(const float *matrix, size_t size) {
    float sum = 0;
    for (size_t i = 0; i < size; i++)
        sum += matrix[i * size + i];
    return sum / (float)size;
}

// Turns X X' into F = (X X' / knee + I)^-1.
static void make_filter(float *matrix, size_t side, float knee) {
    for (size_t i = 0; i < side * side; i++)
        matrix[i] /= knee;
    for (size_t i = 0; i < side; i++)
        matrix[i * side + i] += 1;
    hs_tile_kernels_at(0)->invert(matrix, side);
}

// What gives F X the norm of X. Its share of X's energy is FLAT_KNEE times the mean eigenvalue of F - F^2.
static float stretch_of(const float *filter, size_t side) {
    const float mean = diagonal_mean(filter, side) - hs_tile_kernels_at(0)->energy(filter, side * side) / (float)side;
    return mean > 0 ? fminf(1 / sqrtf(FLAT_KNEE * mean), MOST_STRETCH) : 1;
}

// out = scale x filtered values + kept x out
static bool apply(const float *filter, const float *values, uint32_t rows, uint32_t columns, float scale, float kept,
                  float *out) {
    const uint32_t side = HS_MIN(rows, columns);
    const float *left = rows > columns ? values : filter, *right = rows > columns ? filter : values;
    return !dnnl_sgemm('N', 'N', rows, columns, side, scale, left, side, right, columns, kept, out, columns);
}

// `knee` is in mean squared singular values. A matrix that is all but zero has no dominant direction.
HS_VECTORISED static bool filter_of(const float *values, uint32_t rows, uint32_t columns, float knee, float *filter) {
    const uint32_t side = HS_MIN(rows, columns);
    omp_set_num_threads(1);
    if (!gram_of(values, rows, columns, filter))
        return false;
    knee *= diagonal_mean(filter, side);
    if (!isnormal(knee))
        memset(filter, 0, (size_t)side * side * sizeof *filter);
    make_filter(filter, side, isnormal(knee) ? knee : 1);
    return true;
}

bool hs_flatten(const float *values, uint32_t rows, uint32_t columns, float *out) {
    _Alignas(64) float filter[HS_MOST_INVERTED * HS_MOST_INVERTED];
    return filter_of(values, rows, columns, FLAT_KNEE, filter) &&
           apply(filter, values, rows, columns, stretch_of(filter, HS_MIN(rows, columns)), 0, out);
}

bool hs_add_weak_part(const float *judge, const float *values, uint32_t rows, uint32_t columns, float scale,
                      float *sum) {
    _Alignas(64) float filter[HS_MOST_INVERTED * HS_MOST_INVERTED];
    return filter_of(judge, rows, columns, WEAK_KNEE, filter) && apply(filter, values, rows, columns, scale, 1, sum);
}
