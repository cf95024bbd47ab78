#include "node/hf/weights.h"

#include "base/file.h"
#include "base/macros.h"
#include "base/random.h"
#include "kernels/bf16.h"
#include "node/hf/folder.h"
#include "node/hf/safetensors.h"

#include <fnmatch.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define OUTPUT_TENSOR "lm_head.weight"

typedef struct {
    hs_path path;
    hs_slice mapping;
    hs_safetensors contents; // a tensor leaves the header once it is taken
} shard;

struct hs_initial {
    const hs_tensors *tensors;
    uint64_t key;
    shard *shards;
    size_t shard_count;
    hs_stored_tensor *stored; // for each tensor; NULL if they are drawn
};

static bool open_shards(hs_initial *initial, const char *folder, const hs_strings *names, hs_error *err) {
    initial->shards = calloc(names->count, sizeof *initial->shards);
    if (!initial->shards)
        return hs_fail_memory(err);
    initial->shard_count = names->count;
    for (size_t i = 0; i < names->count; i++) {
        shard *file = &initial->shards[i];
        file->path = hs_path_of("%s/%s", folder, names->items[i]);
        if (!hs_file_map(file->path.text, &file->mapping, err))
            return false;
        if (!hs_safetensors_open(&file->contents, file->mapping, err))
            return hs_fail_in(err, "%s", file->path.text);
    }
    return true;
}

// Leaves `stored` as it is if no shard has the name.
static bool take(hs_initial *initial, const char *name, const hs_tensor *tensor, hs_stored_tensor *stored,
                 hs_error *err) {
    for (shard *file = initial->shards; file < initial->shards + initial->shard_count; file++) {
        if (!json_object_get(file->contents.header, name))
            continue;
        if (!hs_safetensors_get(&file->contents, name, tensor, stored, err))
            return hs_fail_in(err, "%s", file->path.text);
        json_object_del(file->contents.header, name);
        break;
    }
    return true;
}

// Tied embeddings may be saved under either of their names, or both.
static bool take_tied_output(hs_initial *initial, const char *folder, hs_error *err) {
    hs_stored_tensor output = {0}, *input = &initial->stored[0];
    if (!take(initial, OUTPUT_TENSOR, &initial->tensors->items[0], &output, err))
        return false;
    if (!input->bytes.data)
        *input = output;
    return !output.bytes.data || (output.dtype == input->dtype && hs_slice_equal(output.bytes, input->bytes)) ||
           hs_fail(err,
                   "%s: " OUTPUT_TENSOR
                   " differs from the embeddings; set tie_word_embeddings to false in its " HS_CONFIG_FILE,
                   folder);
}

// Older versions of transformers also saved masks and tables that follow from the config.
static bool check_none_left(const shard *file, hs_error *err) {
    static const char *const derived[] = {"*.attn.bias", "*.attn.masked_bias", "*.rotary_emb.inv_freq"};
    const char *name;
    const json_t *entry;
    json_object_foreach(file->contents.header, name, entry) {
        size_t i = 0;
        while (i < HS_COUNT(derived) && fnmatch(derived[i], name, 0) != 0)
            i++;
        if (i == HS_COUNT(derived))
            return hs_fail(err, "%s: the tensor %s has no place in the model that " HS_CONFIG_FILE " describes",
                           file->path.text, name);
    }
    return true;
}

static bool find_tensors(hs_initial *initial, const char *folder, hs_error *err) {
    const hs_tensors *tensors = initial->tensors;
    initial->stored = calloc(tensors->count, sizeof *initial->stored);
    if (!initial->stored)
        return hs_fail_memory(err);
    for (size_t i = 0; i < tensors->count; i++) {
        const hs_tensor *tensor = &tensors->items[i];
        // A model saved without its head, as GPT-2 is, lacks the first part of each name.
        const char *headless = strchr(tensor->name, '.') + 1;
        if (!take(initial, tensor->name, tensor, &initial->stored[i], err) ||
            (!initial->stored[i].bytes.data && !take(initial, headless, tensor, &initial->stored[i], err)))
            return false;
    }
    if (tensors->items[tensors->count - 1].role != HS_ROLE_OUTPUT && !take_tied_output(initial, folder, err))
        return false;
    for (size_t i = 0; i < tensors->count; i++)
        if (!initial->stored[i].bytes.data)
            return hs_fail(err, "%s: the weights lack the tensor %s; check that they belong to its " HS_CONFIG_FILE,
                           folder, tensors->items[i].name);
    for (size_t i = 0; i < initial->shard_count; i++)
        if (!check_none_left(&initial->shards[i], err))
            return false;
    return true;
}

hs_initial *hs_initial_open(const char *folder, const hs_tensors *tensors, uint64_t seed, hs_error *err) {
    hs_initial *initial = malloc(sizeof *initial);
    if (!initial) {
        hs_fail_memory(err);
        return NULL;
    }
    // Other streams, such as the order of the data, come from the same seed.
    *initial = (hs_initial){.tensors = tensors, .key = hs_random_at(seed, 0x77656967687473)};
    hs_strings names = {0};
    const bool ok = (!folder || hs_weight_files(folder, &names, err)) &&
                    (!names.count || (open_shards(initial, folder, &names, err) && find_tensors(initial, folder, err)));
    hs_strings_free(&names);
    if (!ok)
        hs_initial_close(initial);
    return ok ? initial : NULL;
}

void hs_initial_close(hs_initial *initial) {
    if (!initial)
        return;
    for (size_t i = 0; i < initial->shard_count; i++) {
        hs_safetensors_close(&initial->shards[i].contents);
        hs_file_unmap(initial->shards[i].mapping);
    }
    free(initial->shards);
    free(initial->stored);
    free(initial);
}

// A value is the sum of four uniform 16-bit integers, centred and scaled: a bell that ends at 3.5 deviations.
static void draw(uint64_t key, uint64_t first, size_t count, float deviation, float *values) {
    const float scale = deviation / 37837.227f; // the sum's own deviation, 2^16 / sqrt(3)
    for (size_t i = 0; i < count; i++) {
        const uint64_t bits = hs_random_at(key, first + i);
        const uint64_t pairs = (bits & 0xffff0000ffff) + (bits >> 16 & 0xffff0000ffff);
        values[i] = (float)((int32_t)(uint32_t)(pairs + (pairs >> 32)) - 2 * 0xffff) * scale;
    }
}

static void draw_band(const hs_initial *initial, const hs_band *band, float *values) {
    const hs_tensor *tensor = &initial->tensors->items[band->tensor];
    if (tensor->initial_deviation != 0)
        draw(initial->key, band->offset, hs_band_size(band), tensor->initial_deviation, values);
    else
        for (size_t i = 0; i < hs_band_size(band); i++)
            values[i] = tensor->initial_mean;
}

// The pages stay in the page cache, but no longer count as this process's memory. It goes from the tensor's start,
// since the system maps the pages around each one that is touched.
static void release_pages(const hs_stored_tensor *stored, size_t count) {
    const size_t into_page = (uintptr_t)stored->bytes.data % (size_t)sysconf(_SC_PAGESIZE);
    madvise((void *)(stored->bytes.data - into_page), into_page + count * hs_dtype_size(stored->dtype), MADV_DONTNEED);
}

static void read_band(const hs_initial *initial, const hs_band *band, float *values) {
    const hs_tensor *tensor = &initial->tensors->items[band->tensor];
    const hs_stored_tensor *stored = &initial->stored[band->tensor];
    const size_t first = band->offset - tensor->offset, end = first + hs_band_size(band);
    if (!tensor->saved_transposed) {
        hs_stored_read(stored, first, hs_band_size(band), values);
        release_pages(stored, end);
        return;
    }
    enum { SIDE = 16 }; // a cache line of floats, so that each block is read and written in whole lines
    for (size_t column = 0; column < band->columns; column += SIDE) {
        for (size_t row = 0; row < band->rows; row += SIDE) {
            const size_t columns = HS_MIN(SIDE, band->columns - column), rows = HS_MIN(SIDE, band->rows - row);
            float block[SIDE][SIDE];
            for (size_t c = 0; c < columns; c++)
                hs_stored_read(stored, (column + c) * tensor->rows + first / band->columns + row, rows, block[c]);
            for (size_t r = 0; r < rows; r++)
                for (size_t c = 0; c < columns; c++)
                    values[(row + r) * band->columns + column + c] = block[c][r];
        }
    }
    if (end == (size_t)tensor->rows * tensor->columns) // each band touches every page
        release_pages(stored, end);
}

HS_VECTORISED bool hs_weights_read(const hs_weights *weights, size_t band, float *values, hs_error *err) {
    const hs_initial *initial = weights->initial;
    const hs_band *place = &initial->tensors->layout.bands[band];
    if (initial->stored)
        read_band(initial, place, values);
    else
        draw_band(initial, place, values);
    if (weights->ledger)
        hs_ledger_apply(weights->ledger, band, values);
    uint32_t not_finite = 0;
    for (size_t i = 0; i < hs_band_size(place); i++)
        not_finite |= (hs_float_bits(values[i]) & 0x7f800000) == 0x7f800000;
    return !not_finite || hs_fail(err, "the tensor %s holds NaN or infinity; use an undamaged copy of the model",
                                  initial->tensors->items[place->tensor].name);
}

typedef struct {
    const hs_weights *weights;
    size_t first;
    hs_band_visit *visit;
    void *context;
    float *scratch; // a band for each worker
    atomic_bool failed;
    hs_error *err;
} visitor;

static void visit_band(void *context, size_t item, int worker) {
    visitor *job = context;
    const hs_layout *layout = &job->weights->initial->tensors->layout;
    float *values = job->scratch + (size_t)worker * layout->largest_band;
    hs_error err;
    const bool ok = job->failed || (hs_weights_read(job->weights, job->first + item, values, &err) &&
                                    job->visit(job->context, &layout->bands[job->first + item], values, &err));
    if (!ok && !atomic_exchange(&job->failed, true))
        *job->err = err;
}

bool hs_weights_visit(const hs_weights *weights, size_t first, size_t count, hs_band_visit *visit, void *context,
                      hs_pool *pool, hs_error *err) {
    const size_t room = weights->initial->tensors->layout.largest_band * (size_t)hs_pool_size(pool);
    visitor job = {weights, first, visit, context, malloc(room * sizeof(float)), false, err};
    if (!job.scratch)
        return hs_fail_memory(err);
    hs_pool_for(pool, count, visit_band, &job);
    free(job.scratch);
    return !job.failed;
}
