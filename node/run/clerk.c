#include "node/run/clerk.h"

#include "node/store/identity.h"

#include <sys/stat.h>

static const time_t NEVER = -1; // not 0, which is the time of every file in some machine images

static bool read_revocations(hs_clerk *clerk, hs_error *err) {
    clerk->revocations.size = 0;
    struct stat about;
    if (stat(hs_store_path(clerk->folder, HS_STORE_REVOKED).text, &about) != 0)
        return true;
    // File times are coarse, so a folder that changed in the last moments may yet change again unseen.
    const bool settled = time(NULL) - about.st_mtime > 2;
    if (settled && about.st_mtime == clerk->revoked_read_as_of)
        return true;
    clerk->revoked_read_as_of = settled ? about.st_mtime : NEVER;
    return hs_store_read_revocations(clerk->folder, &clerk->revocations, err);
}

static void hand_over_revocations(hs_clerk *clerk) {
    const hs_revocation *all = (const hs_revocation *)clerk->revocations.data;
    for (size_t i = 0; i < clerk->revocations.size / sizeof *all; i++)
        hs_swarm_revoke(clerk->swarm, &all[i]);
}

bool hs_clerk_open(hs_clerk *clerk, const char *folder, hs_swarm *swarm, hs_board *board, hs_error *err) {
    *clerk =
        (hs_clerk){.folder = folder, .swarm = swarm, .board = board, .work.data = clerk, .revoked_read_as_of = NEVER};
    hs_strings addresses = {0};
    const bool ok = hs_store_read_lines(folder, HS_STORE_PEERS, &addresses, err) && read_revocations(clerk, err);
    for (size_t i = 0; i < addresses.count; i++)
        hs_swarm_add_address(swarm, addresses.items[i], false);
    hs_strings_free(&addresses);
    hand_over_revocations(clerk);
    return ok;
}

static void prepare(hs_clerk *clerk, const json_t *status) {
    free(clerk->status);
    clerk->status = json_dumps(status, JSON_INDENT(1) | JSON_REAL_PRECISION(10));
    clerk->addresses.size = 0;
    hs_swarm_addresses(clerk->swarm, &clerk->addresses);
}

static bool write_files(hs_clerk *clerk, hs_error *err) {
    if (!clerk->status || clerk->addresses.failed)
        return hs_fail_memory(err);
    const hs_hash addresses = hs_hash_of(clerk->addresses.data, clerk->addresses.size);
    if (clerk->addresses.size && !hs_hash_equal(&addresses, &clerk->written_addresses) &&
        !hs_file_replace(hs_store_path(clerk->folder, HS_STORE_PEERS).text, hs_buffer_slice(&clerk->addresses),
                         HS_MODE_PLAIN, err))
        return false;
    clerk->written_addresses = addresses;
    return hs_file_replace(hs_store_path(clerk->folder, HS_STORE_STATUS).text, hs_slice_of(clerk->status),
                           HS_MODE_PLAIN, err);
}

static void work(uv_work_t *request) {
    hs_clerk *clerk = request->data;
    hs_error err;
    if (!write_files(clerk, &err) || !read_revocations(clerk, &err))
        hs_board_fail(clerk->board, &err);
}

static void after_work(uv_work_t *request, int status) {
    (void)status;
    hs_clerk *clerk = request->data;
    clerk->working = false;
    hand_over_revocations(clerk);
}

bool hs_clerk_post(hs_clerk *clerk, uv_loop_t *loop, const json_t *status) {
    if (clerk->working)
        return false;
    prepare(clerk, status);
    clerk->working = uv_queue_work(loop, &clerk->work, work, after_work) == 0;
    return clerk->working;
}

bool hs_clerk_write(hs_clerk *clerk, const json_t *status, hs_error *err) {
    prepare(clerk, status);
    return write_files(clerk, err);
}

void hs_clerk_close(hs_clerk *clerk) {
    free(clerk->status);
    hs_buffer_free(&clerk->addresses);
    hs_buffer_free(&clerk->revocations);
}
