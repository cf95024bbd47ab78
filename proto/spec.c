// A spec is one record:
//
//     [version, owner, shape, training, recipe, [[name, size, chunk hashes]...], hub name, first part,
//      [train URL...], [val URL...], field]
//
// where absent text is empty. It has one encoding only, so equal specs have equal ids.
#include "proto/spec.h"

#include "proto/wire.h"

#include <stdlib.h>

enum { SPEC_VERSION = 1 };

static size_t plain_length(const char *name) {
    if (name[0] == '.' || name[0] == '-')
        return 0;
    return strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-");
}

bool hs_is_plain_name(const char *name) {
    const size_t length = plain_length(name);
    return length && length < HS_ASSET_NAME_SIZE && !name[length];
}

bool hs_is_hub_name(const char *name) {
    const size_t owner = plain_length(name);
    return owner && owner < HS_ASSET_NAME_SIZE && hs_is_plain_name(name[owner] == '/' ? name + owner + 1 : name);
}

bool hs_is_shareable_url(const char *text) {
    if (strlen(text) >= HS_SPEC_TEXT_SIZE)
        return false;
    if (strncmp(text, "hf://", 5) == 0)
        return true;
    if (strncmp(text, "http://", 7) != 0 && strncmp(text, "https://", 8) != 0)
        return false;
    const char *host = strchr(text, '/') + 2;
    return host[strcspn(host, "@/")] != '@' && !strchr(text, '?');
}

static bool check_training(const hs_spec *spec, hs_error *err) {
    const hs_training *train = &spec->train;
    if (!train->steps || train->steps > HS_MOST_STEPS)
        return hs_fail_call(err, "train.steps must be from 1 to %d", HS_MOST_STEPS);
    if (!train->batch || train->batch > HS_MOST_BATCH)
        return hs_fail_call(err, "train.batch must be from 1 to %d", HS_MOST_BATCH);
    if (!train->context || train->context > HS_MOST_CONTEXT)
        return hs_fail_call(err, "model.context must be from 1 to %d", HS_MOST_CONTEXT);
    if (train->context > spec->shape.positions)
        return hs_fail_call(err, "model.context is %u, but the model takes at most %u positions", train->context,
                            spec->shape.positions);
    if (hs_spec_step_tokens(spec) > INT32_MAX || hs_spec_step_tokens(spec) * train->steps > UINT64_C(1) << 50)
        return hs_fail_call(err,
                            "train.batch x model.context must be below 2^31, and train.steps times that below 2^50");
    if (!(train->min_lr >= 0 && train->min_lr <= train->lr))
        return hs_fail_call(err, "train.min_lr (%g) must be from 0 to train.lr (%g)", train->min_lr, train->lr);
    if (!(train->beta1 >= 0 && train->beta1 < 1 && train->beta2 >= 0 && train->beta2 < 1))
        return hs_fail_call(err, "train.betas must each be at least 0 and below 1");
    if (!(train->weight_decay >= 0 && train->clip >= 0 && train->epochs >= 0))
        return hs_fail_call(err, "train.weight_decay, train.clip and train.epochs cannot be negative");
    if (!spec->outer.every || hs_spec_rounds(spec) > HS_MOST_ROUNDS)
        return hs_fail_call(err, "outer.every is too small: a run has at most %d rounds", HS_MOST_ROUNDS);
    return true;
}

static bool check_assets(const hs_spec *spec, hs_error *err) {
    if (spec->asset_count > HS_MOST_ASSETS)
        return hs_fail_call(err, "model.from has more than %d files; save it in larger shards", HS_MOST_ASSETS);
    for (size_t i = 0; i < spec->asset_count; i++) {
        const char *name = spec->assets[i].name;
        if (!hs_is_plain_name(name))
            return hs_fail_call(err, "'%s' is not a plain file name", name);
        for (size_t j = 0; j < i; j++)
            if (strcmp(name, spec->assets[j].name) == 0)
                return hs_fail_call(err, "the file '%s' is listed twice", name);
    }
    return !spec->hub_name || hs_is_hub_name(spec->hub_name) ||
           hs_fail_call(err, "model.from: '%s' is not a hub name", spec->hub_name);
}

static bool check_shared(const hs_strings *urls, const char *key, hs_error *err) {
    if (urls->count > HS_MOST_SHARED_URLS)
        return hs_fail_call(err, "data.share takes at most %d URLs in %s; use a glob", HS_MOST_SHARED_URLS, key);
    for (size_t i = 0; i < urls->count; i++)
        if (!hs_is_shareable_url(urls->items[i]))
            return hs_fail_call(err,
                                "data.share tells joiners URLs only, with no password or query, and entry %zu of %s "
                                "is not one; turn data.share off and let joiners name their data",
                                i + 1, key);
    return true;
}

static bool check_size(const hs_spec *spec, hs_error *err) {
    if (spec->shared_field && strlen(spec->shared_field) >= HS_SPEC_TEXT_SIZE)
        return hs_fail_call(err, "data.field must be shorter than %d bytes", HS_SPEC_TEXT_SIZE);
    hs_buffer encoded = {0};
    hs_spec_encode(spec, &encoded);
    const bool ok = encoded.failed ? hs_fail_memory(err)
                                   : encoded.size <= HS_MOST_SPEC_BYTES ||
                                         hs_fail_call(err,
                                                      "model.from or the shared URLs are too large: their index "
                                                      "passes %d bytes",
                                                      HS_MOST_SPEC_BYTES);
    hs_buffer_free(&encoded);
    return ok;
}

bool hs_spec_check(const hs_spec *spec, hs_error *err) {
    return hs_shape_check(&spec->shape, err) && check_training(spec, err) && hs_recipe_check(&spec->outer, err) &&
           check_assets(spec, err) && check_shared(&spec->shared_train, "data.train", err) &&
           check_shared(&spec->shared_val, "data.val", err) && check_size(spec, err);
}

static void put_shape(hs_buffer *out, const hs_shape *shape) {
    hs_put_array(out, 16);
    hs_put_uint(out, shape->arch);
    hs_put_uint(out, shape->layers);
    hs_put_uint(out, shape->hidden);
    hs_put_uint(out, shape->ffn);
    hs_put_uint(out, shape->heads);
    hs_put_uint(out, shape->kv_heads);
    hs_put_uint(out, shape->head_size);
    hs_put_uint(out, shape->vocab);
    hs_put_uint(out, shape->positions);
    hs_put_uint(out, shape->tie_embeddings);
    hs_put_real(out, shape->norm_epsilon);
    hs_put_real(out, shape->rope_theta);
    hs_put_real(out, shape->rope_scaling.factor);
    hs_put_real(out, shape->rope_scaling.low_frequency_factor);
    hs_put_real(out, shape->rope_scaling.high_frequency_factor);
    hs_put_uint(out, shape->rope_scaling.original_context);
}

static uint32_t get_count(hs_fields *fields) {
    return (uint32_t)hs_get_uint(fields, UINT32_MAX);
}

static void get_shape(hs_fields fields, hs_shape *shape) {
    shape->arch = (hs_arch)hs_get_uint(&fields, HS_ARCH_QWEN2);
    shape->layers = get_count(&fields);
    shape->hidden = get_count(&fields);
    shape->ffn = get_count(&fields);
    shape->heads = get_count(&fields);
    shape->kv_heads = get_count(&fields);
    shape->head_size = get_count(&fields);
    shape->vocab = get_count(&fields);
    shape->positions = get_count(&fields);
    shape->tie_embeddings = hs_get_uint(&fields, 1);
    shape->norm_epsilon = hs_get_real(&fields);
    shape->rope_theta = hs_get_real(&fields);
    shape->rope_scaling.factor = hs_get_real(&fields);
    shape->rope_scaling.low_frequency_factor = hs_get_real(&fields);
    shape->rope_scaling.high_frequency_factor = hs_get_real(&fields);
    shape->rope_scaling.original_context = get_count(&fields);
}

static void put_training(hs_buffer *out, const hs_training *train) {
    hs_put_array(out, 13);
    hs_put_uint(out, train->steps);
    hs_put_uint(out, train->batch);
    hs_put_uint(out, train->context);
    hs_put_uint(out, train->warmup);
    hs_put_uint(out, train->schedule);
    hs_put_real(out, train->lr);
    hs_put_real(out, train->min_lr);
    hs_put_real(out, train->beta1);
    hs_put_real(out, train->beta2);
    hs_put_real(out, train->weight_decay);
    hs_put_real(out, train->clip);
    hs_put_uint(out, train->seed);
    hs_put_real(out, train->epochs);
}

static void get_training(hs_fields fields, hs_training *train) {
    train->steps = get_count(&fields);
    train->batch = get_count(&fields);
    train->context = get_count(&fields);
    train->warmup = get_count(&fields);
    train->schedule = (hs_schedule_kind)hs_get_uint(&fields, HS_SCHEDULE_WSD);
    train->lr = hs_get_real(&fields);
    train->min_lr = hs_get_real(&fields);
    train->beta1 = hs_get_real(&fields);
    train->beta2 = hs_get_real(&fields);
    train->weight_decay = hs_get_real(&fields);
    train->clip = hs_get_real(&fields);
    train->seed = hs_get_uint(&fields, UINT64_MAX);
    train->epochs = hs_get_real(&fields);
}

static void put_assets(hs_buffer *out, const hs_spec *spec) {
    hs_put_array(out, spec->asset_count);
    for (size_t i = 0; i < spec->asset_count; i++) {
        const hs_asset *asset = &spec->assets[i];
        hs_put_array(out, 3);
        hs_put_text(out, asset->name);
        hs_put_uint(out, asset->size);
        hs_put_bytes(out, asset->chunks, hs_chunk_count(asset->size) * sizeof(hs_hash));
    }
}

// The getters that allocate return false only for want of memory.
static bool get_assets(hs_fields list, hs_spec *spec, hs_error *err) {
    spec->assets = calloc(hs_fields_left(&list) + 1, sizeof *spec->assets);
    if (!spec->assets)
        return hs_fail_memory(err);
    while (hs_fields_left(&list)) {
        hs_fields fields = hs_get_array(&list, SIZE_MAX);
        hs_asset *asset = &spec->assets[spec->asset_count++];
        hs_get_text(&fields, asset->name, sizeof asset->name);
        asset->size = hs_get_uint(&fields, UINT64_C(1) << 48);
        const hs_slice hashes = hs_get_bytes(&fields);
        if (hashes.size != hs_chunk_count(asset->size) * sizeof(hs_hash))
            *list.ok = false;
        asset->chunks = malloc(hashes.size + 1);
        if (!asset->chunks)
            return hs_fail_memory(err);
        if (hashes.size)
            memcpy(asset->chunks, hashes.data, hashes.size);
    }
    return true;
}

static void put_strings(hs_buffer *out, const hs_strings *list) {
    hs_put_array(out, list->count);
    for (size_t i = 0; i < list->count; i++)
        hs_put_text(out, list->items[i]);
}

static bool get_strings(hs_fields fields, hs_strings *list, hs_error *err) {
    while (hs_fields_left(&fields)) {
        char text[HS_SPEC_TEXT_SIZE];
        hs_get_text(&fields, text, sizeof text);
        if (!hs_strings_add(list, text, err))
            return false;
    }
    return true;
}

static bool get_optional_text(hs_fields *fields, char **out, hs_error *err) {
    char text[HS_SPEC_TEXT_SIZE];
    hs_get_text(fields, text, sizeof text);
    *out = text[0] ? strdup(text) : NULL;
    return !text[0] || *out || hs_fail_memory(err);
}

void hs_spec_encode(const hs_spec *spec, hs_buffer *out) {
    hs_put_array(out, 11);
    hs_put_uint(out, SPEC_VERSION);
    hs_put_bytes(out, spec->owner.bytes, sizeof spec->owner.bytes);
    put_shape(out, &spec->shape);
    put_training(out, &spec->train);
    hs_put_recipe(out, &spec->outer);
    put_assets(out, spec);
    hs_put_text(out, spec->hub_name ? spec->hub_name : "");
    hs_put_uint(out, spec->first_part);
    put_strings(out, &spec->shared_train);
    put_strings(out, &spec->shared_val);
    hs_put_text(out, spec->shared_field ? spec->shared_field : "");
}

static bool get_spec(hs_fields *fields, hs_spec *spec, hs_error *err) {
    const uint32_t version = get_count(fields);
    if (*fields->ok && version != SPEC_VERSION)
        return hs_fail(err,
                       "it has version %u, and this program reads version %d; use the same release of Hearsay as "
                       "the run's founder",
                       version, SPEC_VERSION);
    hs_get_exact(fields, spec->owner.bytes, sizeof spec->owner.bytes);
    get_shape(hs_get_array(fields, SIZE_MAX), &spec->shape);
    get_training(hs_get_array(fields, SIZE_MAX), &spec->train);
    hs_get_recipe(fields, &spec->outer);
    if (!get_assets(hs_get_array(fields, HS_MOST_ASSETS), spec, err) ||
        !get_optional_text(fields, &spec->hub_name, err))
        return false;
    spec->first_part = hs_get_uint(fields, UINT64_C(1) << 62);
    return get_strings(hs_get_array(fields, HS_MOST_SHARED_URLS), &spec->shared_train, err) &&
           get_strings(hs_get_array(fields, HS_MOST_SHARED_URLS), &spec->shared_val, err) &&
           get_optional_text(fields, &spec->shared_field, err) && (*fields->ok || hs_fail(err, "it is malformed"));
}

// A field that this program passed over would be a rule of the run that it does not keep.
static bool check_canonical(hs_slice bytes, const hs_spec *spec, hs_error *err) {
    hs_buffer again = {0};
    hs_spec_encode(spec, &again);
    const bool ok = again.failed ? hs_fail_memory(err)
                                 : hs_slice_equal(hs_buffer_slice(&again), bytes) ||
                                       hs_fail(err, "it is not encoded as this program would encode it");
    hs_buffer_free(&again);
    return ok;
}

bool hs_spec_decode(hs_slice bytes, hs_spec *spec, hs_error *err) {
    *spec = (hs_spec){0};
    if (bytes.size > HS_MOST_SPEC_BYTES)
        return hs_fail(err, "the run's spec is larger than the limit of %d bytes", HS_MOST_SPEC_BYTES);
    hs_record record;
    hs_record_open(&record, bytes);
    const bool parsed = get_spec(&record.fields, spec, err);
    hs_record_close(&record);
    if (parsed && hs_spec_check(spec, err) && check_canonical(bytes, spec, err))
        return true;
    hs_spec_free(spec);
    err->wrong_call = false;
    return hs_fail_in(err, "cannot use the run's spec");
}

void hs_spec_free(hs_spec *spec) {
    for (size_t i = 0; i < spec->asset_count; i++)
        free(spec->assets[i].chunks);
    free(spec->assets);
    free(spec->hub_name);
    hs_strings_free(&spec->shared_train);
    hs_strings_free(&spec->shared_val);
    free(spec->shared_field);
    *spec = (hs_spec){0};
}

const hs_asset *hs_spec_asset(const hs_spec *spec, const char *name) {
    for (size_t i = 0; i < spec->asset_count; i++)
        if (strcmp(spec->assets[i].name, name) == 0)
            return &spec->assets[i];
    return NULL;
}
