#include "base/log.h"
#include "node/cli/commands.h"
#include "node/monitor/health.h"
#include "node/monitor/progress.h"
#include "node/store/store.h"

static bool run(const hs_call *call, json_t *result, hs_error *err) {
    const char *folder = hs_call_text(call, "dir");
    json_t *status = hs_status_now(folder);
    if (!status)
        return hs_store_is_claimed(folder) || hs_is_node_folder(folder)
                   ? hs_fail(err, "the node in %s has yet to report; try again once it has started", folder)
                   : hs_fail(err, "%s is not a node's folder; give the --dir of `hearsay start` or `hearsay join`",
                             folder);
    json_object_update_new(result, status);
    hs_progress_describe(stdout, result);
    const char *trouble = hs_trouble_with(result, HS_USUAL_PATIENCE);
    if (trouble && json_is_true(json_object_get(result, "running")))
        hs_warn("that is the node's last report; its process is there, and %s", trouble);
    return true;
}

const hs_command hs_command_status = {
    .name = "status",
    .summary = "Show a node's phase, round, peers, speed, loss and time left\n"
               "It works on a stopped node too.",
    .options = (const hs_option[]){{"dir", "D", "The node's folder", true}, {0}},
    .run = run,
};
