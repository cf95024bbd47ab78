#include "kernels/codec/ones.h"

#include <pthread.h>

static hs_eight_positions table[UINT8_MAX + 1];

static void fill_table(void) {
    for (unsigned byte = 0; byte <= UINT8_MAX; byte++)
        for (unsigned left = byte, found = 0; left; left &= left - 1)
            table[byte][found++] = (uint16_t)__builtin_ctz(left);
}

const hs_eight_positions *hs_ones_table(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_table);
    return table;
}
