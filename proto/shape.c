#include "proto/shape.h"

#include "base/macros.h"

#include <stddef.h>

static bool check_sizes(const hs_shape *shape, hs_error *err) {
    const struct {
        const char *key;
        uint32_t value, most;
    } sizes[] = {
        {"layers", shape->layers, HS_MOST_LAYERS},
        {"hidden", shape->hidden, HS_MOST_HIDDEN},
        {"ffn", shape->ffn, HS_MOST_FFN},
        {"heads", shape->heads, HS_MOST_HEADS},
        {"kv_heads", shape->kv_heads, HS_MOST_HEADS},
        {"head_size", shape->head_size, HS_MOST_HEAD_SIZE},
        {"vocab", shape->vocab, HS_MOST_VOCAB},
        {"positions", shape->positions, HS_MOST_POSITIONS},
    };
    for (size_t i = 0; i < HS_COUNT(sizes); i++)
        if (!sizes[i].value || sizes[i].value > sizes[i].most)
            return hs_fail_call(err, "model.%s is %u, but must be from 1 to %u", sizes[i].key, sizes[i].value,
                                sizes[i].most);
    return true;
}

static bool check_gpt2(const hs_shape *shape, hs_error *err) {
    if (shape->kv_heads != shape->heads)
        return hs_fail_call(err, "model.kv_heads must equal model.heads in a gpt2 model; leave it out");
    if (shape->heads * shape->head_size != shape->hidden)
        return hs_fail_call(err, "model.head_size must be model.hidden / model.heads in a gpt2 model; leave it out");
    return true;
}

static bool check_rotary(const hs_shape *shape, hs_error *err) {
    const hs_rope_scaling *scaling = &shape->rope_scaling;
    if (shape->head_size % 2)
        return hs_fail_call(err,
                            "model.head_size (model.hidden / model.heads) is %u, but rotary positions need an "
                            "even one",
                            shape->head_size);
    if (!(shape->rope_theta > 1))
        return hs_fail_call(err, "model.rope_theta must be above 1");
    if (scaling->factor != 0 &&
        !(scaling->factor >= 1 && scaling->low_frequency_factor > 0 &&
          scaling->high_frequency_factor > scaling->low_frequency_factor && scaling->original_context))
        return hs_fail_call(err, "rope scaling needs factor >= 1, 0 < low_freq_factor < high_freq_factor, and "
                                 "original_max_position_embeddings");
    return true;
}

bool hs_shape_check(const hs_shape *shape, hs_error *err) {
    if (!check_sizes(shape, err))
        return false;
    if (shape->heads % shape->kv_heads)
        return hs_fail_call(err, "model.kv_heads (%u) must divide model.heads (%u)", shape->kv_heads, shape->heads);
    if (!(shape->norm_epsilon > 0 && shape->norm_epsilon < 1))
        return hs_fail_call(err, "model.norm_epsilon must be between 0 and 1");
    return shape->arch == HS_ARCH_GPT2 ? check_gpt2(shape, err) : check_rotary(shape, err);
}

// A band of the ledger travels in one message, and 64 rows of so many columns fill one before they are compressed.
enum { MOST_SENT_COLUMNS = 1 << 16 };
_Static_assert((int)HS_MOST_HIDDEN <= MOST_SENT_COLUMNS, "model.hidden needs no check of its own");

bool hs_shape_check_joinable(const hs_shape *shape, hs_error *err) {
    const uint32_t attended = shape->heads * shape->head_size, widest = HS_MAX(shape->ffn, attended);
    return widest <= MOST_SENT_COLUMNS ||
           hs_fail_call(err, "%s is %u, but must be at most %d in a run with more than one node",
                        widest == shape->ffn ? "model.ffn" : "model.heads x model.head_size", widest,
                        MOST_SENT_COLUMNS);
}
