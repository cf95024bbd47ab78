#include "proto/swarm/state.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static const double LONGEST_LEAP = 1.0; // of the clock between two advances
static const double HOST_PATIENCE = 20;

hs_buffer *hs_message_begin(hs_swarm *swarm, hs_say say, size_t fields) {
    swarm->message.size = 0;
    hs_put_array(&swarm->message, 1 + fields);
    hs_put_uint(&swarm->message, say);
    return &swarm->message;
}

void hs_message_send(hs_swarm *swarm, const hs_link *link, bool bulk) {
    if (!link->closed && hs_need_memory(swarm, !swarm->message.failed))
        swarm->act.send(swarm->act.context, link->id, bulk, hs_buffer_slice(&swarm->message));
}

void hs_message_flood(hs_swarm *swarm, const hs_link *except) {
    HS_EACH_PEER (swarm, peer) {
        if (peer != except)
            hs_message_send(swarm, peer, false);
    }
}

void hs_notice(hs_swarm *swarm, bool warning, const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    swarm->act.notice(swarm->act.context, warning, text);
}

bool hs_need_memory(hs_swarm *swarm, bool got) {
    if (!got)
        swarm->failed = !hs_fail_memory(&swarm->failure);
    return got;
}

void hs_submit(hs_swarm *swarm, hs_job job) {
    hs_job *copy = job.data.failed ? NULL : malloc(sizeof *copy);
    if (!copy) {
        hs_need_memory(swarm, false);
        hs_job_clear(&job);
        return;
    }
    *copy = job;
    copy->history = swarm->history;
    if (!swarm->jobs_out++)
        swarm->host_moved_at = swarm->now;
    swarm->act.submit(swarm->act.context, copy);
}

bool hs_host_is_stuck(const hs_swarm *swarm) {
    return swarm->jobs_out && swarm->now - swarm->host_moved_at > HOST_PATIENCE + hs_round_seconds(swarm);
}

static void use_key(hs_swarm *swarm, const hs_seed *seed) {
    swarm->key = hs_key_from_seed(seed);
    swarm->credential = hs_credential_make(&swarm->invite, &swarm->key.public_key);
}

void hs_take_new_key(hs_swarm *swarm) {
    uint8_t material[sizeof(hs_seed) + sizeof(uint64_t)];
    memcpy(material, &swarm->key.seed, sizeof(hs_seed));
    memcpy(material + sizeof(hs_seed), &swarm->self.instance, sizeof(uint64_t));
    hs_job job = {.kind = HS_JOB_SAVE_KEY};
    const hs_hash hash = hs_hash_of(material, sizeof material);
    memcpy(&job.seed, &hash, sizeof job.seed);
    use_key(swarm, &job.seed);
    hs_submit(swarm, job);
}

hs_swarm *hs_swarm_open(const hs_swarm_options *options, const hs_swarm_actions *actions, double now) {
    hs_swarm *swarm = calloc(1, sizeof *swarm);
    if (!swarm)
        return NULL;
    // Never NULL, so that a loop may point at their ends.
    swarm->members = malloc(sizeof *swarm->members);
    swarm->contacts = malloc(sizeof *swarm->contacts);
    if (!swarm->members || !swarm->contacts) {
        hs_swarm_close(swarm);
        return NULL;
    }
    swarm->act = *actions;
    swarm->invite = options->invite;
    swarm->guest = options->guest;
    swarm->random.key = swarm->self.instance = options->instance;
    swarm->now = 1;
    swarm->host_now = now;
    swarm->wait_for = options->wait_for;
    swarm->confirmed = options->confirmed;
    swarm->own_unentered = swarm->told.unfinished = HS_NO_ROUND;
    use_key(swarm, &options->seed);
    hs_roster_begin(swarm, options);
    if (options->spec.size)
        hs_joining_adopt(swarm, options->spec);
    return swarm;
}

void hs_swarm_close(hs_swarm *swarm) {
    if (!swarm)
        return;
    hs_rounds_begin(swarm, &(hs_mark){0});
    hs_fetch_end(swarm, &swarm->bands);
    for (size_t i = 0; swarm->assets && i < swarm->asset_count; i++)
        hs_fetch_end(swarm, &swarm->assets[i]);
    for (size_t i = 0; i < swarm->link_count; i++)
        hs_link_free(swarm->links[i]);
    hs_buffer_free(&swarm->message);
    hs_buffer_free(&swarm->spec_bytes);
    hs_buffer_free(&swarm->manifest);
    hs_claims_free(&swarm->claims);
    free(swarm->assets);
    free(swarm->revocations);
    free(swarm->members);
    free(swarm->contacts);
    free(swarm);
}

static const struct {
    hs_handler *handle;
    bool from_anyone;
} HANDLERS[] = {
    [HS_SAY_HELLO] = {hs_on_hello, true},
    [HS_SAY_BYE] = {hs_on_bye, true},
    [HS_SAY_REVOKED] = {hs_on_revoked, true},
    [HS_SAY_PING] = {hs_on_ping},
    [HS_SAY_PONG] = {hs_on_pong},
    [HS_SAY_SPEC] = {hs_on_spec},
    [HS_SAY_MEMBERS] = {hs_on_members},
    [HS_SAY_CLAIMS] = {hs_on_claims},
    [HS_SAY_STATUS] = {hs_on_status},
    [HS_SAY_HEADER] = {hs_on_header},
    [HS_SAY_HEARD] = {hs_on_heard},
    [HS_SAY_HAVE] = {hs_on_have},
    [HS_SAY_ASK_HAVE] = {hs_on_ask_have},
    [HS_SAY_ASK_HEADER] = {hs_on_ask_header},
    [HS_SAY_WANT] = {hs_on_want},
    [HS_SAY_CHUNK] = {hs_on_chunk},
    [HS_SAY_LACK] = {hs_on_lack},
    [HS_SAY_ASK_MANIFEST] = {hs_on_ask_manifest},
    [HS_SAY_MANIFEST] = {hs_on_manifest},
};

void hs_swarm_receive(hs_swarm *swarm, uint64_t id, hs_slice message) {
    hs_link *link = hs_link_find(swarm, id);
    if (!link)
        return;
    link->heard_at = swarm->now;
    hs_record record;
    hs_record_open(&record, message);
    const uint64_t say = hs_get_uint(&record.fields, HS_COUNT(HANDLERS) - 1);
    const bool understood = record.ok && (HANDLERS[say].from_anyone || hs_is_peer(link)) &&
                            HANDLERS[say].handle(swarm, link, &record.fields);
    if (!hs_record_close(&record) || !understood)
        hs_link_drop(swarm, link, HS_BYE_FAULT, "it sent a malformed message; check that machine");
}

void hs_swarm_job_done(hs_swarm *swarm, hs_job *job) {
    swarm->jobs_out--;
    swarm->host_moved_at = swarm->now;
    switch (job->kind) {
    case HS_JOB_READ_ASSET:
    case HS_JOB_READ_BAND:
        hs_transfer_served(swarm, job);
        break;
    case HS_JOB_WRITE_ASSET:
    case HS_JOB_WRITE_BAND:
        hs_transfer_written(swarm, job);
        break;
    case HS_JOB_MANIFEST:
        hs_manifest_made(swarm, job);
        break;
    case HS_JOB_KEEP:
        hs_gossip_kept(swarm, job);
        break;
    case HS_JOB_ENTER:
        hs_rounds_entered(swarm, job);
        break;
    default:
        hs_joining_job_done(swarm, job);
    }
    hs_job_free(job);
}

bool hs_swarm_advance(hs_swarm *swarm, double now, hs_error *err) {
    const double elapsed = now < swarm->host_now ? 0 : HS_MIN(now - swarm->host_now, LONGEST_LEAP);
    swarm->host_now = now;
    swarm->now += elapsed;
    hs_links_advance(swarm);
    hs_dialler_advance(swarm);
    if (!swarm->guest) {
        hs_roster_advance(swarm);
        hs_agreement_advance(swarm);
        hs_joining_advance(swarm);
        hs_transfer_advance(swarm, elapsed);
        const uint32_t unfinished = hs_rounds_advance(swarm);
        hs_deal_advance(swarm);
        hs_ending_advance(swarm);
        hs_missing_advance(swarm);
        hs_agreement_tell(swarm, unfinished);
    }
    if (swarm->failed)
        *err = swarm->failure;
    return !swarm->failed;
}

const hs_swarm_view *hs_swarm_view_of(const hs_swarm *swarm) {
    return &swarm->view;
}
