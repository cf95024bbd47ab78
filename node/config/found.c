#include "node/config/found.h"

#include "base/log.h"
#include "base/macros.h"
#include "node/config/place.h"
#include "node/config/values.h"
#include "node/data/loader.h"
#include "node/hf/assets.h"
#include "node/hf/folder.h"
#include "node/hf/tokenizer_files.h"

#include <math.h>
#include <stdlib.h>

enum { NEW_MODEL_CONTEXT = 1024, USUAL_ROUNDS = 16, LONGEST_USUAL_ROUND = 500, LONGEST_USUAL_WARMUP = 1000 };

static void default_to(uint32_t *value, uint32_t usual) {
    *value = *value ? *value : usual;
}

static void complete_new_shape(hs_spec *spec, uint32_t tokenizer_vocab) {
    hs_shape *shape = &spec->shape;
    default_to(&shape->ffn, shape->arch == HS_ARCH_GPT2 ? 4 * shape->hidden : HS_ROUND_UP(8 * shape->hidden / 3, 64));
    default_to(&shape->kv_heads, shape->heads);
    default_to(&shape->head_size, shape->hidden / shape->heads);
    default_to(&shape->vocab, tokenizer_vocab);
    default_to(&spec->train.context, shape->positions ? shape->positions : NEW_MODEL_CONTEXT);
    default_to(&shape->positions, spec->train.context);
}

// A short run still gets about four rounds, so that its nodes hear from each other before the end.
static void complete_from_length(hs_config *config) {
    const uint32_t steps = config->spec.train.steps, shortest = HS_MIN(10, HS_CEIL_DIV(steps, 4));
    default_to(&config->spec.outer.every, HS_MIN(HS_MAX(steps / USUAL_ROUNDS, shortest), LONGEST_USUAL_ROUND));
    if (!hs_config_gives(config, "train.warmup"))
        config->spec.train.warmup = HS_MIN(steps / 20, LONGEST_USUAL_WARMUP);
}

// Shape keys may stand beside model.from only if they agree with it.
static bool adopt_model(hs_config *config, const hs_shape *shape, uint32_t context, uint64_t seed, hs_error *err) {
    const hs_config model = {.spec.shape = *shape};
    for (size_t i = 0; i < hs_config_key_count; i++) {
        const hs_config_key *key = &hs_config_keys[i];
        if (key->flags & HS_KEY_SHAPE && config->lines[i] != HS_NOT_GIVEN && !hs_value_equal(config, &model, key)) {
            hs_fail_call(err, "%s is %s, but model.from has %s; leave the key out", key->name,
                         hs_value_show(config, key).text, hs_value_show(&model, key).text);
            return hs_config_blame(config, err);
        }
    }
    config->spec.shape = *shape;
    default_to(&config->spec.train.context, context);
    if (!hs_config_gives(config, "train.seed"))
        config->spec.train.seed = seed;
    return true;
}

// A run that goes on from another keeps its seed, and so its order of samples, and starts where that one stopped.
static bool open_model(hs_config *config, hs_source *source, bool with_weights, hs_pool *pool, hs_error *err) {
    if (!(with_weights ? hs_source_open(source, config->model_from, HS_LATEST_ROUND, pool, err)
                       : hs_source_describe(source, config->model_from, pool, err)))
        return hs_fail_in(err, "model.from") || hs_config_blame(config, err);
    config->spec.first_part = source->saved ? source->saved->next_part : 0;
    return adopt_model(config, &source->shape, source->context, source->saved ? source->saved->spec.train.seed : 0,
                       err);
}

static hs_tokenizer *open_tokenizer(const hs_config *config, const hs_source *source, hs_path *file, hs_error *err) {
    const char *place = config->tokenizer ? config->tokenizer : source ? source->folder.text : HS_BYTES_TOKENIZER;
    if (!config->tokenizer && !source)
        hs_log("%s names no tokenizer, so text is read as bytes", config->path);
    hs_tokenizer *tokenizer = NULL;
    if (hs_tokenizer_find(place, file, err))
        tokenizer = hs_tokenizer_open(file->text[0] ? file->text : NULL, err);
    if (!tokenizer) {
        hs_fail_in(err, "tokenizer");
        hs_config_blame(config, err);
    }
    return tokenizer;
}

static bool count_steps(hs_config *config, const hs_tokenizer *tokenizer, int threads, hs_error *err) {
    hs_training *train = &config->spec.train;
    if (train->epochs == 0)
        return true;
    const hs_data_options data = {.sources = &config->settings.data.train,
                                  .field = config->settings.data.field,
                                  .tokenizer = tokenizer,
                                  .vocab = config->spec.shape.vocab,
                                  .context = train->context,
                                  .threads = threads};
    uint64_t windows;
    hs_log("reading the data once, to turn train.epochs into steps");
    if (!hs_count_windows(&data, &windows, err))
        return false;
    const double steps = ceil(train->epochs * (double)windows / train->batch);
    train->steps = (uint32_t)fmin(fmax(steps, 1), HS_MOST_STEPS + 1.0);
    hs_log("train.epochs %g of %llu sequences is %u steps", train->epochs, (unsigned long long)windows, train->steps);
    return true;
}

// Held-out data that is not all URLs stays the founder's own.
static bool share_data(hs_config *config, hs_error *err) {
    const hs_data_settings *data = &config->settings.data;
    bool share_val = true;
    for (size_t i = 0; i < data->val.count; i++)
        share_val = share_val && hs_is_shareable_url(data->val.items[i]);
    return hs_strings_add_all(&config->spec.shared_train, &data->train, err) &&
           (!share_val || hs_strings_add_all(&config->spec.shared_val, &data->val, err)) &&
           (!data->field || (config->spec.shared_field = strdup(data->field)) || hs_fail_memory(err));
}

static bool check_vocab(const hs_config *config, uint32_t tokenizer_vocab, hs_error *err) {
    return tokenizer_vocab <= config->spec.shape.vocab ||
           hs_fail_call(err, "%s is %u, but the tokenizer has %u tokens; use a tokenizer that fits",
                        config->model_from ? "the vocabulary of model.from" : "model.vocab", config->spec.shape.vocab,
                        tokenizer_vocab);
}

static bool complete(hs_config *config, const hs_tokenizer *tokenizer, int threads, hs_error *err) {
    if (!config->model_from)
        complete_new_shape(&config->spec, hs_tokenizer_vocab(tokenizer));
    if (!check_vocab(config, hs_tokenizer_vocab(tokenizer), err))
        return hs_config_blame(config, err);
    if ((config->share_data && !share_data(config, err)) || !count_steps(config, tokenizer, threads, err))
        return false;
    complete_from_length(config);
    return hs_spec_check(&config->spec, err) || hs_config_blame(config, err);
}

// A node's folder was opened whole from the start.
static bool fetch_weights(hs_config *config, hs_source *source, hs_pool *pool, hs_error *err) {
    if (source->saved)
        return true;
    if (!hs_place_is_local(config->model_from) && !(config->spec.hub_name = strdup(config->model_from)))
        return hs_fail_memory(err);
    hs_source_close(source);
    return open_model(config, source, true, pool, err);
}

bool hs_config_resolve_if(hs_config *config, const char *assets, hs_config_test *accepts, void *context,
                          hs_error *err) {
    const int threads = hs_thread_count(&config->settings.compute);
    hs_pool *pool = hs_pool_open(threads, err);
    hs_source opened = {0}, *source = config->model_from ? &opened : NULL;
    hs_tokenizer *tokenizer = NULL;
    hs_path tokenizer_file;
    const bool ok = pool && (!source || open_model(config, source, false, pool, err)) &&
                    (tokenizer = open_tokenizer(config, source, &tokenizer_file, err)) &&
                    complete(config, tokenizer, threads, err) && (!accepts || accepts(context, config, err)) &&
                    (!assets || ((!source || fetch_weights(config, source, pool, err)) &&
                                 hs_assets_gather(assets, source, tokenizer_file.text, &config->spec, pool, err) &&
                                 hs_spec_check(&config->spec, err)));
    hs_tokenizer_close(tokenizer);
    hs_source_close(&opened);
    hs_pool_close(pool);
    return ok;
}

bool hs_config_resolve(hs_config *config, const char *assets, hs_error *err) {
    return hs_config_resolve_if(config, assets, NULL, NULL, err);
}

static bool fail_changed(const hs_config *config, const char *key, const char *here, const char *stored,
                         hs_error *err) {
    hs_fail_call(err,
                 "%s is %s here, but %s in the run that this folder holds; change it back, or use another --dir "
                 "for a new run",
                 key, here, stored);
    return hs_config_blame(config, err);
}

// Files that are gone since the run began cannot tell against it.
static bool is_same_model(const char *place, const hs_spec *stored) {
    bool has_weights = false;
    for (size_t i = 0; i < stored->asset_count; i++) {
        const hs_asset *asset = &stored->assets[i];
        if (!hs_is_weights_name(asset->name))
            continue;
        has_weights = true;
        const hs_path path = hs_path_of("%s/%s", place ? place : "", asset->name);
        if (!place || (hs_place_is_local(place) && hs_file_exists(path.text) && !hs_asset_resembles(asset, path.text)))
            return false;
    }
    return !place ||
           (has_weights && (!stored->hub_name || hs_place_is_local(place) || !strcmp(place, stored->hub_name)));
}

static bool is_same_tokenizer(const hs_config *config, const hs_spec *stored) {
    const hs_asset *asset = hs_spec_asset(stored, HS_TOKENIZER_FILE);
    const char *place = config->tokenizer ? config->tokenizer : HS_BYTES_TOKENIZER;
    hs_path file;
    hs_error gone;
    if (!config->tokenizer && config->model_from)
        return true;
    if (strcmp(place, HS_BYTES_TOKENIZER) != 0 && !hs_place_is_local(place))
        return asset;
    if (!hs_tokenizer_find(place, &file, &gone))
        return true;
    return file.text[0] ? asset && hs_asset_resembles(asset, file.text) : !asset;
}

bool hs_config_matches(const hs_config *config, const hs_spec *stored, hs_error *err) {
    if (!is_same_model(config->model_from, stored))
        return fail_changed(config, "model.from", config->model_from ? config->model_from : "not set", "different",
                            err);
    if (!is_same_tokenizer(config, stored))
        return fail_changed(config, "tokenizer", config->tokenizer ? config->tokenizer : "not set", "different", err);
    // What would come from the model, the tokenizer or the data is taken from the stored spec.
    hs_config mine = *config;
    const hs_config theirs = {.spec = *stored, .share_data = stored->shared_train.count > 0};
    if (!config->model_from)
        complete_new_shape(&mine.spec, stored->shape.vocab);
    else if (!adopt_model(&mine, &stored->shape, stored->train.context, stored->train.seed, err))
        return false;
    default_to(&mine.spec.train.steps, stored->train.steps);
    complete_from_length(&mine);
    for (const hs_config_key *key = hs_config_keys; key < hs_config_keys + hs_config_key_count; key++)
        if (!(key->flags & HS_KEY_OWN) && key->kind < HS_VALUE_TEXT && !hs_value_equal(&mine, &theirs, key))
            return fail_changed(config, key->name, hs_value_show(&mine, key).text, hs_value_show(&theirs, key).text,
                                err);
    return mine.spec.outer.method == stored->outer.method ||
           fail_changed(config, "outer.preset", config->preset ? config->preset : "default", "different", err);
}
