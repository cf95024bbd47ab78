// Loads, stores and arithmetic on vectors of either type, and the names of this instruction set's kernels.
#pragma once

#include "kernels/activation.h"
#include "kernels/cpu/cpu.h"
#include "kernels/lanes.h"

typedef hs_bf16 vector_bf16 __attribute__((vector_size(LANES * 2), aligned(2), may_alias));

// Applies a per-element formula; the compiler turns the loop into vector instructions.
#define EACH_LANE _Pragma("omp simd") for (int lane = 0; lane < LANES; lane++)

// The device's type, known when compiling the kernels that only bf16 uses.
HS_FORMULA hs_type type_of(const hs_cpu_part *part) {
#ifdef __AVX512BF16__
    (void)part;
    return HS_TYPE_BF16;
#else
    return part->cpu->device.type;
#endif
}

HS_FORMULA vector splat(float value) {
    return value - (vector){0};
}

HS_FORMULA vector widen(vector_bf16 narrow) {
#if defined(__AVX512F__)
    return (vector)((vector_bits)_mm512_cvtepu16_epi32((__m256i)narrow) << 16);
#elif defined(__AVX2__)
    return (vector)((vector_bits)_mm256_cvtepu16_epi32((__m128i)narrow) << 16);
#else
    return (vector)(__builtin_convertvector(narrow, vector_bits) << 16);
#endif
}

HS_FORMULA vector_bf16 narrow(vector wide) {
#ifdef __AVX512BF16__
    return (vector_bf16)_mm512_cvtneps_pbh(wide);
#else
    vector_bits rounded;
    EACH_LANE rounded[lane] = hs_bf16_nearest(wide[lane]);
    return __builtin_convertvector(rounded, vector_bf16);
#endif
}

// Elements from `at` on, of which `left` exist; the other lanes are zero.
HS_FORMULA vector load(hs_type type, const void *values, size_t at, size_t left) {
    const void *from = (const char *)values + at * hs_type_size(type);
    if (__builtin_expect(left >= LANES, 1))
        return type == HS_TYPE_BF16 ? widen(*(const vector_bf16 *)from) : *(const vector *)from;
#ifdef __AVX512F__
    const __mmask16 mask = (__mmask16)((1U << left) - 1);
    return type == HS_TYPE_BF16 ? widen((vector_bf16)_mm256_maskz_loadu_epi16(mask, from))
                                : (vector)_mm512_maskz_loadu_ps(mask, from);
#else
    vector some = {0};
    for (size_t i = 0; i < left; i++)
        some[i] = type == HS_TYPE_BF16 ? hs_bf16_to_float(((const hs_bf16 *)from)[i]) : ((const float *)from)[i];
    return some;
#endif
}

HS_FORMULA void store(hs_type type, void *values, size_t at, size_t left, vector value) {
    void *to = (char *)values + at * hs_type_size(type);
    if (__builtin_expect(left >= LANES, 1)) {
        if (type == HS_TYPE_BF16)
            *(vector_bf16 *)to = narrow(value);
        else
            *(vector *)to = value;
        return;
    }
#ifdef __AVX512F__
    const __mmask16 mask = (__mmask16)((1U << left) - 1);
    if (type == HS_TYPE_BF16)
        _mm256_mask_storeu_epi16(to, mask, (__m256i)narrow(value));
    else
        _mm512_mask_storeu_ps(to, mask, value);
#else
    for (size_t i = 0; i < left; i++) {
        if (type == HS_TYPE_BF16)
            ((hs_bf16 *)to)[i] = hs_bf16_nearest(value[i]);
        else
            ((float *)to)[i] = value[i];
    }
#endif
}

HS_FORMULA void add_to(float *values, size_t at, size_t left, vector value) {
    store(HS_TYPE_FP32, values, at, left, load(HS_TYPE_FP32, values, at, left) + value);
}

// `value` in the first `left` lanes, and `filler` in the others.
HS_FORMULA vector first_lanes(vector value, size_t left, float filler) {
    if (__builtin_expect(left >= LANES, 1))
        return value;
    vector some;
    EACH_LANE some[lane] = lane < (int)left ? value[lane] : filler;
    return some;
}

HS_FORMULA vector larger(vector a, vector b) {
#if defined(__AVX512F__)
    return _mm512_max_ps(a, b);
#elif defined(__AVX2__)
    return _mm256_max_ps(a, b);
#else
    vector result;
    EACH_LANE result[lane] = HS_MAX(a[lane], b[lane]);
    return result;
#endif
}

HS_FORMULA vector exponential(vector x) {
    vector result;
    EACH_LANE result[lane] = hs_exp(x[lane]);
    return result;
}

HS_FORMULA float lane_max(vector value) {
#ifdef __AVX512F__
    return _mm512_reduce_max_ps(value);
#else
    float most = value[0];
    for (int lane = 1; lane < LANES; lane++)
        most = HS_MAX(most, value[lane]);
    return most;
#endif
}

HS_FORMULA float dot(hs_type type, const void *a, size_t a_at, const void *b, size_t b_at, size_t count) {
    vector sum = {0};
    for (size_t i = 0; i < count; i += LANES)
        sum += load(type, a, a_at + i, count - i) * load(type, b, b_at + i, count - i);
    return lane_sum(sum);
}

#define KERNEL(name) HS_AT_LEVEL(hs_cpu_##name)
#define DECLARE_KERNEL(name) __typeof__(*((hs_backend *)0)->name) KERNEL(name)

DECLARE_KERNEL(embed);
DECLARE_KERNEL(embed_backward);
DECLARE_KERNEL(linear);
DECLARE_KERNEL(linear_backward_input);
DECLARE_KERNEL(linear_backward_weight);
DECLARE_KERNEL(norm);
DECLARE_KERNEL(norm_backward);
DECLARE_KERNEL(activate);
DECLARE_KERNEL(activate_backward);
DECLARE_KERNEL(rope);
DECLARE_KERNEL(attention);
DECLARE_KERNEL(attention_backward);
DECLARE_KERNEL(attention_cached);
DECLARE_KERNEL(cross_entropy);
DECLARE_KERNEL(sum_squares);
DECLARE_KERNEL(clip);
DECLARE_KERNEL(adamw);
void KERNEL(convert)(const hs_cpu_copy *copy);
