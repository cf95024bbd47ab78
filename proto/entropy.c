#include "proto/entropy.h"

#include "base/macros.h"
#include "kernels/codec/ones.h"

#include <math.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "bodies and the ledger are read as little-endian words");

enum { COUNT_BITS = 13, WIDTH_BITS = 5, LEVEL_BITS = 32, MOST_HEAD_BITS = COUNT_BITS + WIDTH_BITS + 2 * LEVEL_BITS };

// The best Rice parameter for geometric gaps: the least r with 2^r x -ln(1 - density) above ln(golden ratio).
static uint32_t rice_bits(uint32_t size, uint32_t count) {
    uint32_t bits = 0;
    while (25 * count << bits <= 6 * (2 * size - count))
        bits++;
    return bits;
}

static uint64_t square_of(int64_t value) {
    return (uint64_t)(value * value);
}

HS_VECTORISED hs_wide hs_layer_energy(const hs_tile_layer *layer) {
    if (layer->levels.bits <= 2) {
        uint32_t high = 0;
        for (size_t i = 0; i < layer->count; i++)
            high += layer->codes[i] >> 1;
        return (hs_wide)square_of(hs_code_value(&layer->levels, 0)) * (layer->count - high) +
               (hs_wide)square_of(hs_code_value(&layer->levels, 2)) * high;
    }
    hs_wide sum = 0;
    for (size_t i = 0; i < layer->count; i++)
        sum += square_of(hs_code_value(&layer->levels, layer->codes[i]));
    return sum;
}

size_t hs_layer_limit(uint32_t size) {
    // The dearest is one coefficient short of dense, with 32 bits of code and one of position.
    return HS_CEIL_DIV(MOST_HEAD_BITS + 33 * (size_t)size, 8) + 1;
}

double hs_layer_usual_bits(uint32_t size, uint32_t count, uint32_t bits) {
    const uint32_t rice = rice_bits(size, count);
    const double gap = count == size ? 0 : rice + 1 / (1 - pow(1 - (double)count / size, 1 << rice));
    return MOST_HEAD_BITS + count * (gap + bits);
}

static uint64_t load_word(const uint8_t *data) {
    uint64_t word;
    memcpy(&word, data, sizeof word);
    return word;
}

typedef struct {
    uint8_t *next;
    uint64_t word;
    uint32_t filled; // below 8
} bit_writer;

// Takes at most 56 bits, and scribbles on the eight bytes ahead.
static inline void put_bits(bit_writer *writer, uint64_t value, uint32_t width) {
    writer->word |= value << writer->filled;
    memcpy(writer->next, &writer->word, sizeof writer->word);
    writer->filled += width;
    writer->next += writer->filled / 8;
    writer->word >>= writer->filled & ~7U;
    writer->filled %= 8;
}

static void end_byte(bit_writer *writer) {
    put_bits(writer, 0, -writer->filled % 8);
}

static void put_coefficients(bit_writer *shared, const hs_tile_layer *layer, uint32_t size) {
    enum { LONGEST_RUN = 48 };
    bit_writer writer = *shared; // a copy can stay in registers
    const uint32_t count = layer->count, rice = rice_bits(size, count), width = rice + layer->levels.bits;
    uint16_t gaps[HS_TILE_SIZE];
    gaps[0] = layer->positions[0];
    for (size_t i = 1; i < count; i++)
        gaps[i] = (uint16_t)(layer->positions[i] - layer->positions[i - 1] - 1);
    for (size_t i = 0; i < count; i++)
        put_bits(&writer, (uint64_t)layer->codes[i] << rice | (gaps[i] & ((1U << rice) - 1)), width);
    end_byte(&writer);
    for (size_t i = 0; count < size && i < count; i++) {
        uint32_t zeros = gaps[i] >> rice;
        for (; zeros > LONGEST_RUN; zeros -= LONGEST_RUN)
            put_bits(&writer, 0, LONGEST_RUN);
        put_bits(&writer, UINT64_C(1) << zeros, zeros + 1);
    }
    *shared = writer;
}

HS_VECTORISED void hs_layer_write(const hs_tile_layer *layer, uint32_t size, hs_buffer *out) {
    bit_writer writer = {.next = hs_buffer_reserve(out, hs_layer_limit(size) + sizeof writer.word)};
    if (!writer.next)
        return;
    put_bits(&writer, layer->count, COUNT_BITS);
    if (layer->count) {
        put_bits(&writer, layer->levels.bits - 1, WIDTH_BITS);
        put_bits(&writer, layer->levels.low, LEVEL_BITS);
        if (layer->levels.bits > 1)
            put_bits(&writer, layer->levels.step, LEVEL_BITS);
        put_coefficients(&writer, layer, size);
    }
    end_byte(&writer);
    out->size = (size_t)(writer.next - out->data);
}

static inline uint64_t bits_at(const uint8_t *data, size_t bit, uint32_t width) {
    return load_word(data + bit / 8) >> bit % 8 & ((UINT64_C(1) << width) - 1);
}

static bool skip_bytes(hs_slice *bytes, size_t count) {
    if (count > bytes->size)
        return false;
    *bytes = (hs_slice){bytes->data + count, bytes->size - count};
    return true;
}

// Finds where each of the first `count` ones lies. Good positions put them all among the first `size` bits.
static bool find_ones(hs_slice *bytes, uint32_t size, uint32_t count, uint16_t *ones) {
    const hs_eight_positions *table = hs_ones_table();
    const uint8_t *data = bytes->data;
    const size_t most = HS_MIN(bytes->size, HS_CEIL_DIV(size, 8));
    size_t found = 0, used = 0;
    for (; found < count && used < most; used++)
        found += hs_list_ones(table, data[used], 8 * used, ones + found);
    return found >= count && skip_bytes(bytes, used);
}

// Eight fields of `width` bits, each moved to a byte of its own.
static inline uint64_t spread_fields(uint64_t word, uint32_t width) {
    const uint64_t fours = (UINT64_C(1) << 4 * width) - 1, twos = ((UINT64_C(1) << 2 * width) - 1) * 0x100000001,
                   ones = ((UINT64_C(1) << width) - 1) * 0x1000100010001;
    word = (word & fours) | (word >> 4 * width & fours) << 32;
    word = (word & twos) | (word >> 2 * width & twos) << 16;
    return (word & ones) | (word >> width & ones) << 8;
}

// Narrow fields, which are nearly all that the presets send, are split eight at a time within a word: a product adds
// up its bytes. Returns how many were read. `lows` gets the running sums of the gaps' low bits.
static uint32_t read_narrow_fields(const uint8_t *data, size_t bit, uint32_t rice, hs_tile_layer *layer,
                                   uint32_t *lows) {
    const uint64_t each_byte = 0x0101010101010101, low_bits = each_byte * ((1U << rice) - 1);
    const uint32_t width = rice + layer->levels.bits, count = layer->count & ~7U;
    if (width > 7 || rice > 5)
        return 0;
    uint64_t sums[HS_TILE_SIZE / 8], codes[HS_TILE_SIZE / 8];
    for (size_t i = 0; i < count / 8; i++)
        codes[i] = load_word(data + bit / 8 + i * width) >> bit % 8;
    for (size_t i = 0; i < count / 8; i++) {
        const uint64_t fields = spread_fields(codes[i], width);
        sums[i] = (fields & low_bits) * each_byte;
        codes[i] = (fields & ~low_bits) >> rice;
    }
    for (size_t i = 0; i < count; i++)
        layer->codes[i] = ((const uint8_t *)codes)[i];
    uint32_t passed = 0;
    for (size_t i = 0; i < count / 8; i++) {
        for (size_t j = 0; j < 8; j++)
            lows[8 * i + j] = passed + ((const uint8_t *)&sums[i])[j];
        passed += sums[i] >> 56;
    }
    return count;
}

// The fields begin at `bit` of `data`, and the unary parts at the front of `bytes`.
static bool read_coefficients(hs_slice *bytes, const uint8_t *data, size_t bit, uint32_t size, hs_tile_layer *layer) {
    const uint32_t count = layer->count, rice = rice_bits(size, count), width = rice + layer->levels.bits;
    if (count == size) {
        for (uint32_t i = 0; i < count; i++)
            layer->positions[i] = (uint16_t)i;
    } else if (!find_ones(bytes, size, count, layer->positions)) {
        return false;
    }
    uint32_t lows[HS_TILE_SIZE], read = read_narrow_fields(data, bit, rice, layer, lows);
    for (uint32_t passed = read ? lows[read - 1] : 0; read < count; read++) {
        const uint64_t field = bits_at(data, bit + (size_t)read * width, width);
        lows[read] = passed += field & ((1U << rice) - 1);
        layer->codes[read] = (uint32_t)(field >> rice);
    }
    uint32_t last = 0;
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t position = ((layer->positions[i] - i) << rice) + lows[i] + i;
        layer->positions[i] = (uint16_t)position;
        last = HS_MAX(last, position);
    }
    return last < size;
}

HS_VECTORISED bool hs_layer_read(hs_slice *bytes, uint32_t size, hs_tile_layer *layer) {
    const uint8_t *data = bytes->data;
    const uint32_t count = layer->count = (uint32_t)bits_at(data, 0, COUNT_BITS);
    const uint32_t bits = (uint32_t)bits_at(data, COUNT_BITS, WIDTH_BITS) + 1;
    const size_t low_at = COUNT_BITS + WIDTH_BITS, step_at = low_at + LEVEL_BITS;
    layer->levels = (hs_levels){.bits = bits};
    if (!count)
        return skip_bytes(bytes, HS_CEIL_DIV(COUNT_BITS, 8));
    const size_t fields_at = bits > 1 ? step_at + LEVEL_BITS : step_at;
    if (count > size || !skip_bytes(bytes, HS_CEIL_DIV(fields_at + count * (rice_bits(size, count) + bits), 8)))
        return false;
    layer->levels.low = (uint32_t)bits_at(data, low_at, LEVEL_BITS);
    layer->levels.step = bits > 1 ? (uint32_t)bits_at(data, step_at, LEVEL_BITS) : 0;
    return read_coefficients(bytes, data, fields_at, size, layer);
}
