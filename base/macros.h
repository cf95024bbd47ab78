#pragma once

#define HS_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define HS_MIN(a, b) ((a) < (b) ? (a) : (b))
#define HS_MAX(a, b) ((a) > (b) ? (a) : (b))
#define HS_CEIL_DIV(a, b) (((a) + (b)-1) / (b))
#define HS_ROUND_UP(a, b) (HS_CEIL_DIV(a, b) * (b))
// -1, 0 or 1, for qsort.
#define HS_COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

// Compiles a function, and all that it calls in its file, for AVX-512 and AVX2 too; the loader picks the best. It does
// so before ThreadSanitizer has started, and older compilers do not know these levels.
#if defined(__x86_64__) && __GNUC__ >= 12 && !defined(__SANITIZE_THREAD__)
#define HS_VECTORISED __attribute__((flatten, target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define HS_VECTORISED
#endif
