// Does each job as proto/job.h asks. A job takes a while, and its result a little longer to come back, so a crash may
// land before it, or between its write and the swarm's hearing of it.
#include "tests/sim/world.h"

static hs_buffer copy_of(const void *data, size_t size) {
    hs_buffer copy = {0};
    hs_buffer_append(&copy, data, size);
    sim_need(copy.data);
    return copy;
}

static void forget_files_before(sim_files *files, uint32_t round) {
    size_t kept = 0;
    for (size_t i = 0; i < files->count; i++) {
        if (files->items[i].round >= round) {
            files->items[kept++] = files->items[i];
        } else {
            hs_buffer_free(&files->items[i].header);
            hs_buffer_free(&files->items[i].body);
        }
    }
    files->count = kept;
}

static void free_files(sim_files *files) {
    forget_files_before(files, UINT32_MAX);
    free(files->items);
    *files = (sim_files){0};
}

static void write_file(sim_files *files, const sim_file *file) {
    for (size_t i = 0; i < files->count; i++)
        if (hs_hash_equal(&files->items[i].id, &file->id))
            return;
    files->items = sim_need(reallocarray(files->items, files->count + 1, sizeof *file));
    files->items[files->count++] = (sim_file){copy_of(file->header.data, file->header.size),
                                              copy_of(file->body.data, file->body.size), file->round, file->id};
}

static void store_settled(sim_node *node) {
    const hs_replica *replica = &node->process.replica;
    sim_disk *disk = &node->disk;
    if (!disk->ledger)
        disk->ledger = sim_need(malloc(replica->layout->params * sizeof(int32_t)));
    hs_error err;
    for (size_t band = 0; band < replica->layout->band_count; band++)
        if (!hs_replica_read(replica, replica->settled.round, band, disk->ledger + replica->layout->bands[band].offset,
                             &err))
            abort();
    disk->has_state = true;
    disk->mark = replica->settled;
    forget_files_before(&disk->updates, disk->mark.round);
    node->process.unstored_rounds = 0;
}

static void open_replica(sim_node *node) {
    hs_error err;
    if (!hs_replica_open(&node->process.replica, &node->world->spec, &node->world->layout, NULL, &err))
        abort();
}

void sim_disk_found(sim_node *node, uint32_t rounds_alone) {
    sim_world *world = node->world;
    hs_replica *replica = &node->process.replica;
    open_replica(node);
    for (uint32_t round = 0; round < rounds_alone; round++) {
        hs_ledger_add_dense(replica->ledger, 1, (const float[]){1e-3F, -2e-3F, 3e-3F, 1e-3F * (float)round});
        hs_replica_settle_alone(replica, hs_spec_round_tokens(&world->spec, round), 1);
    }
    world->tokens_before = replica->settled.tokens;
    store_settled(node);
    hs_replica_close(replica);
    node->disk.has_spec = true;
    memset(node->disk.asset_chunks, 1, sizeof node->disk.asset_chunks);
}

void sim_disk_copy(sim_node *to, const sim_node *from) {
    sim_disk_free(&to->disk);
    to->invite = from->invite;
    to->disk = from->disk;
    to->disk.addresses = copy_of(from->disk.addresses.data, from->disk.addresses.size);
    to->disk.updates = (sim_files){0};
    for (size_t i = 0; i < from->disk.updates.count; i++)
        write_file(&to->disk.updates, &from->disk.updates.items[i]);
    if (from->disk.ledger)
        to->disk.ledger = (int32_t *)copy_of(from->disk.ledger, from->world->layout.params * sizeof(int32_t)).data;
}

void sim_disk_delete_state(sim_disk *disk) {
    disk->has_state = false;
    free_files(&disk->updates);
}

void sim_disk_free(sim_disk *disk) {
    free(disk->ledger);
    free_files(&disk->updates);
    hs_buffer_free(&disk->addresses);
}

// Where a chunk's flag is, among those of all assets.
static size_t flag_of(const hs_spec *spec, size_t asset, size_t chunk) {
    for (size_t i = 0; i < asset; i++)
        chunk += hs_chunk_count(spec->assets[i].size);
    return chunk;
}

static void adopt(sim_node *node, hs_job *job) {
    const hs_spec *spec = &node->world->spec;
    open_replica(node);
    node->disk.has_spec = true;
    job->spec = spec;
    job->layout = &node->world->layout;
    job->data.size = 0;
    memcpy(node->process.asset_chunks, node->disk.asset_chunks, sizeof node->disk.asset_chunks);
    hs_buffer_append(&job->data, node->disk.asset_chunks, flag_of(spec, spec->asset_count, 0));
}

static void move_asset(sim_node *node, hs_job *job) {
    sim_world *world = node->world;
    const uint64_t size = world->assets[job->asset].size;
    const hs_slice chunk = {world->asset_bytes + hs_chunk_offset(size, job->chunk), hs_chunk_size(size, job->chunk)};
    const size_t flag = flag_of(&world->spec, job->asset, job->chunk);
    if (job->kind == HS_JOB_READ_ASSET) {
        if (!node->process.asset_chunks[flag])
            sim_fail(world, "%s served a chunk of an asset that it lacks", node->host);
        hs_buffer_append(&job->data, chunk.data, chunk.size);
        return;
    }
    if (!hs_slice_equal(hs_buffer_slice(&job->data), chunk))
        sim_fail(world, "%s stored a wrong chunk of an asset", node->host);
    node->process.asset_chunks[flag] = 1;
    node->disk.asset_chunks[flag] = sim_chance(world, 0.7);
}

static void load(sim_node *node, hs_job *job) {
    hs_replica *replica = &node->process.replica;
    sim_disk *disk = &node->disk;
    memcpy(disk->asset_chunks, node->process.asset_chunks, sizeof disk->asset_chunks);
    job->refused = !disk->has_state;
    if (job->refused)
        return;
    job->mark = disk->mark;
    hs_replica_begin(replica, &disk->mark);
    hs_error err;
    for (size_t band = 0; band < replica->layout->band_count; band++)
        if (!hs_ledger_write(replica->ledger, band, NULL, 0, disk->ledger + replica->layout->bands[band].offset, &err))
            abort();
    replica->whole = true;
    node->process.unstored_rounds = 0;
    for (size_t i = 0; i < disk->updates.count; i++) {
        const sim_file *file = &disk->updates.items[i];
        hs_update *update = sim_need(hs_update_parse(hs_buffer_slice(&file->header)));
        update->body = copy_of(file->body.data, file->body.size).data;
        if (node->world->disks_rot && sim_chance(node->world, 0.02))
            update->body[update->size / 2] ^= 1;
        hs_update_set_add(&job->set, update);
        hs_update_release(update);
    }
}

static void keep(sim_node *node, const hs_job *job) {
    const hs_update *update = job->update;
    if (job->refused || job->stored)
        return;
    sim_check_kept(node, update);
    write_file(node->process.replica.whole ? &node->disk.updates : &node->process.fetched_updates,
               &(sim_file){update->header, {update->body, update->size}, update->round, update->id});
}

static void do_disk_part(sim_node *node, hs_job *job) {
    sim_process *process = &node->process;
    switch (job->kind) {
    case HS_JOB_ADOPT:
        adopt(node, job);
        break;
    case HS_JOB_READ_ASSET:
    case HS_JOB_WRITE_ASSET:
        move_asset(node, job);
        break;
    case HS_JOB_LOAD:
        load(node, job);
        break;
    case HS_JOB_KEEP:
        keep(node, job);
        break;
    case HS_JOB_SETTLE:
        if (process->replica.whole && ++process->unstored_rounds >= node->world->store_every)
            store_settled(node);
        break;
    case HS_JOB_BEGIN:
        sim_trace(node, "fetches the history at round %u, %.8s", job->mark.round, hs_hash_hex(&job->mark.digest).text);
        node->resyncs += node->disk.has_state;
        free_files(&process->fetched_updates);
        break;
    case HS_JOB_COMPLETE:
        sim_trace(node, "has the whole ledger");
        free_files(&node->disk.updates);
        node->disk.updates = process->fetched_updates;
        process->fetched_updates = (sim_files){0};
        store_settled(node);
        break;
    case HS_JOB_SAVE_KEY:
        node->disk.seed = job->seed;
        break;
    case HS_JOB_SAVE_REVOCATION:
        node->disk.has_revocation = true;
        node->disk.revocation = job->revocation;
        break;
    case HS_JOB_READ_BAND:
    case HS_JOB_MANIFEST:
        if (!job->stale && !node->disk.has_state)
            sim_fail(node->world, "%s served state that it lacks", node->host);
        break;
    default:
        break;
    }
}

static void do_job(sim_world *world, const sim_event *event);

static void plan_job(sim_node *node) {
    sim_world *world = node->world;
    sim_process_after(node, node->job_seconds * sim_between(world, 0.1, sim_chance(world, 0.02) ? 20 : 2), do_job);
}

static void hand_back(sim_world *world, const sim_event *event) {
    (void)world;
    sim_process *process = &event->node->process;
    hs_job *job = process->jobs;
    process->jobs = job->next;
    if (process->jobs)
        plan_job(event->node);
    hs_swarm_job_done(process->swarm, job);
    sim_wake(event->node);
}

static void do_job(sim_world *world, const sim_event *event) {
    sim_node *node = event->node;
    if (node->process.disk_hangs_until > world->now) {
        sim_process_after(node, node->process.disk_hangs_until - world->now + node->job_seconds, do_job);
        return;
    }
    hs_error err;
    if (!hs_replica_do(&node->process.replica, node->process.jobs, &err))
        sim_fail(world, "a job of %s failed: %s", node->host, err.message);
    do_disk_part(node, node->process.jobs);
    sim_process_after(node, node->job_seconds / 4, hand_back);
}

void sim_submit(void *context, hs_job *job) {
    sim_node *node = context;
    sim_process *process = &node->process;
    if (!process->jobs)
        plan_job(node);
    job->next = NULL;
    *(process->jobs ? &process->last_job->next : &process->jobs) = job;
    process->last_job = job;
}

void sim_host_close(sim_node *node) {
    sim_process *process = &node->process;
    while (process->jobs) {
        hs_job *next = process->jobs->next;
        hs_job_free(process->jobs);
        process->jobs = next;
    }
    hs_replica_close(&process->replica);
    free_files(&process->fetched_updates);
}
