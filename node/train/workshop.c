#include "node/train/workshop.h"

#include "base/log.h"
#include "base/units.h"
#include "node/hf/folder.h"
#include "node/store/store.h"

// The swarm's size is not known yet, and updates beyond this many lie in the system's cache.
enum { NODES_PLANNED_FOR = 4 };

static bool await(hs_board *board, hs_stage stage, hs_error *err) {
    return hs_board_await(board, stage) || hs_fail(err, "stopped");
}

static hs_model_options model_options(const hs_spec *spec, const hs_layout *layout, const hs_compute_settings *compute,
                                      bool alone) {
    hs_model_options model = {&spec->shape, spec->train.context, spec->train.batch, compute};
    for (int narrow = 0; narrow < 2; narrow++)
        model.other_host_bytes[narrow] = hs_outer_host_bytes(spec, layout, narrow, alone ? 1 : NODES_PLANNED_FOR);
    return model;
}

bool hs_workshop_check_fit(const hs_spec *spec, const hs_compute_settings *compute, bool alone, hs_error *err) {
    hs_tensors tensors = {0};
    bool ok = hs_tensors_of(&spec->shape, &tensors, err);
    if (ok) {
        const hs_model_options model = model_options(spec, &tensors.layout, compute, alone);
        ok = hs_model_check_fit(&model, err);
    }
    hs_tensors_free(&tensors);
    return ok;
}

static bool open_model(hs_workshop *shop, const hs_trainer_options *options, hs_error *err) {
    const hs_shared *shared = options->shared;
    const hs_spec *spec = &shared->spec;
    shop->pool = hs_pool_open(hs_thread_count(&options->settings->compute), err);
    if (!shop->pool)
        return false;
    hs_model_options model = model_options(spec, &shared->tensors.layout, &options->settings->compute, shared->alone);
    model.pool = shop->pool;
    shop->model = hs_model_open(&model, err);
    shop->outer = shop->model ? hs_outer_open(spec, shop->model, shop->pool, err) : NULL;
    if (shop->outer)
        hs_log("%s parameters on %s", hs_show_count((double)shared->tensors.layout.params).text,
               hs_model_describe(shop->model));
    return shop->outer;
}

static bool open_data(hs_workshop *shop, const hs_trainer_options *options, hs_progress *progress, hs_error *err) {
    const hs_spec *spec = &options->shared->spec;
    const hs_data_settings *own = &options->settings->data;
    const hs_path tokenizer = hs_store_path(hs_node_assets(options->shared->folder).text, HS_TOKENIZER_FILE);
    shop->tokenizer = hs_tokenizer_open(hs_spec_asset(spec, HS_TOKENIZER_FILE) ? tokenizer.text : NULL, err);
    if (!shop->tokenizer)
        return false;
    const hs_data_options data = {.sources = own->train.count ? &own->train : &spec->shared_train,
                                  .field = own->field || own->train.count ? own->field : spec->shared_field,
                                  .tokenizer = shop->tokenizer,
                                  .vocab = spec->shape.vocab,
                                  .context = spec->train.context,
                                  .seed = spec->train.seed,
                                  .threads = hs_pool_size(shop->pool),
                                  .cancel = hs_board_cancel(options->board)};
    shop->assessor = (hs_assessor){&options->settings->eval, data, shop->model};
    shop->assessor.held_out.sources = own->val.count ? &own->val : &spec->shared_val;
    if (!own->val.count)
        shop->assessor.held_out.field = spec->shared_field;
    progress->first_free_part = shop->bookmark.first_free_part;
    shop->batches.slot_claims = shop->bookmark.slot_claims;
    return hs_batches_open(&shop->batches, spec, &data, options->slot, hs_buffer_slice(&shop->bookmark.position),
                           progress, err) &&
           hs_assessor_check(&shop->assessor, err);
}

bool hs_workshop_open(hs_workshop *shop, const hs_trainer_options *options, hs_progress *progress, hs_error *err) {
    const hs_shared *shared = options->shared;
    if (!await(options->board, HS_STAGE_SPEC, err))
        return false;
    if (!options->settings->data.train.count && !shared->spec.shared_train.count)
        return hs_fail_call(
            err, "this node has no data, and the run shares none; name its files with --set data.train=FILE");
    if (!open_model(shop, options, err))
        return false;
    hs_board_reach(options->board, HS_STAGE_MODEL);
    return hs_checkpoint_load(shared->folder, shop->model, shop->outer, &shop->bookmark, &shop->has_bookmark, err) &&
           await(options->board, HS_STAGE_ASSETS, err) && open_data(shop, options, progress, err) &&
           hs_metrics_open(&shop->metrics, shared->folder, err);
}

void hs_workshop_close(hs_workshop *shop) {
    hs_metrics_close(&shop->metrics);
    hs_buffer_free(&shop->bookmark.position);
    hs_batches_close(&shop->batches);
    hs_tokenizer_close(shop->tokenizer);
    hs_outer_close(shop->outer);
    hs_model_close(shop->model);
    hs_pool_close(shop->pool);
}
