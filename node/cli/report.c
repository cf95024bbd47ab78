#include "node/cli/commands.h"
#include "node/monitor/page.h"
#include "node/monitor/watch.h"
#include "node/store/store.h"

#include <sys/stat.h>

// The folder's own node, then those that `sim` or `cuda:all` keep inside it.
static bool find_nodes(const char *folder, hs_strings *nodes, hs_error *err) {
    const bool is_node = hs_is_node_folder(folder);
    if (is_node && !hs_strings_add(nodes, folder, err))
        return false;
    for (;;) {
        const hs_path next = hs_path_of("%s/%s-%zu", folder, is_node ? "gpu" : "node", nodes->count);
        if (!hs_is_node_folder(next.text))
            break;
        if (!hs_strings_add(nodes, next.text, err))
            return false;
    }
    return nodes->count ||
           hs_fail(err, "%s holds no run; give the --dir of `hearsay start`, `hearsay join` or `hearsay sim`", folder);
}

static bool write_page(hs_watch *watch, const char *path, hs_error *err) {
    char *data = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&data, &size);
    if (!out)
        return hs_fail_memory(err);
    hs_watch_print(watch, SIZE_MAX, out);
    const bool whole = !ferror(out);
    hs_draft draft;
    const bool ok =
        ((fclose(out) == 0 && whole) || hs_fail_memory(err)) && hs_draft_open(&draft, path, HS_MODE_PLAIN, err);
    if (ok)
        hs_page_print(data, draft.stream);
    free(data);
    return ok && hs_draft_commit(&draft, err);
}

static bool run(const hs_call *call, json_t *result, hs_error *err) {
    const char *folder = hs_call_text(call, "dir");
    const hs_path path =
        hs_call_has(call, "out") ? hs_path_of("%s", hs_call_text(call, "out")) : hs_store_path(folder, "report.html");
    // The page takes the name over, which must not happen to /dev/stdout.
    struct stat there;
    if (lstat(path.text, &there) == 0 && !S_ISREG(there.st_mode))
        return hs_fail_call(err, "%s is not a plain file; name another with --out", path.text);
    hs_strings nodes = {0};
    hs_watch *watch = find_nodes(folder, &nodes, err) ? hs_watch_open(&nodes, err) : NULL;
    const bool ok = watch && write_page(watch, path.text, err);
    if (ok) {
        printf("%s\n", path.text);
        json_object_update_new(result,
                               json_pack("{so? si}", "report", json_string(path.text), "nodes", (int)nodes.count));
    }
    hs_watch_close(watch);
    hs_strings_free(&nodes);
    return ok;
}

const hs_command hs_command_report = {
    .name = "report",
    .summary = "Write the dashboard's charts to one HTML file\n"
               "It works on a running or stopped node, and on the folder of a `sim`. The file needs no network.",
    .options =
        (const hs_option[]){
            {"dir", "D", "A node's folder, or a sim's", true},
            {"out", "FILE", "Where to write (default: D/report.html)"},
            {0},
        },
    .run = run,
};
