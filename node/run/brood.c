#include "node/run/brood.h"

#include "base/log.h"
#include "node/run/loop.h"
#include "node/store/store.h"

#include <sys/prctl.h>

#define ERROR_LABEL "error: "
static const double LOOK_EVERY = 0.02;

typedef struct {
    struct family *family;
    size_t index;
    uv_process_t process;
    uv_pipe_t log;
    bool started, running, logging;
    char line[2048];
    size_t line_size;
    char complaint[1024];
    int64_t exit_status;
    int signal;
} child;

typedef struct family {
    const hs_brood *brood;
    hs_loop loop;
    child *children;
    const child *first_to_fail;
    bool stopping, failed;
    hs_error *err;
} family;

void hs_brood_follow_parent(void) {
    prctl(PR_SET_PDEATHSIG, SIGTERM);
}

static hs_path folder_of(const child *self) {
    return self->family->brood->folder(self->family->brood->context, self->index);
}

static void take_line(child *self, const char *line) {
    const bool is_error = strncmp(line, ERROR_LABEL, strlen(ERROR_LABEL)) == 0;
    if (is_error)
        snprintf(self->complaint, sizeof self->complaint, "%s", line + strlen(ERROR_LABEL));
    if (is_error && self->family->brood->all_or_none) // it is reported once, at the end
        return;
    if (self->index == 0)
        hs_log("%s", line);
    else if (is_error || strncmp(line, "warning: ", 9) == 0)
        hs_log("%s: %s", basename(folder_of(self).text), line);
}

static void lend_space(uv_handle_t *log, size_t suggested, uv_buf_t *space) {
    (void)suggested;
    child *self = log->data;
    *space = uv_buf_init(self->line + self->line_size, (unsigned)(sizeof self->line - 1 - self->line_size));
}

static void on_log(uv_stream_t *log, ssize_t size, const uv_buf_t *space) {
    (void)space;
    child *self = log->data;
    if (size < 0) {
        self->logging = false;
        uv_close((uv_handle_t *)log, NULL);
        return;
    }
    self->line_size += (size_t)size;
    for (char *end; (end = memchr(self->line, '\n', self->line_size));) {
        *end = 0;
        take_line(self, self->line);
        self->line_size -= (size_t)(end + 1 - self->line);
        memmove(self->line, end + 1, self->line_size);
    }
    self->line_size %= sizeof self->line - 1; // the start of an endless line is dropped
}

static void on_child_exit(uv_process_t *process, int64_t status, int signal) {
    child *self = process->data;
    self->running = false;
    self->exit_status = status;
    self->signal = signal;
    family *all = self->family;
    if ((status || signal) && !all->first_to_fail && !(all->stopping && signal == SIGTERM))
        all->first_to_fail = self;
    if (signal && !all->stopping) // it has had no chance to say so, and the others may train on for days
        hs_warn("the node in %s was ended by signal %d", folder_of(self).text, signal);
    uv_close((uv_handle_t *)process, NULL);
}

static bool spawn(child *self, const hs_strings *words, hs_error *err) {
    hs_path program;
    size_t size = sizeof program.text;
    char **arguments = calloc(words->count + 2, sizeof(char *));
    if (!arguments || uv_exepath(program.text, &size) != 0) {
        free((void *)arguments);
        return hs_fail(err, "cannot find this program's own file; check that /proc is mounted");
    }
    arguments[0] = program.text;
    memcpy((void *)(arguments + 1), (const void *)words->items, words->count * sizeof(char *));
    uv_pipe_init(&self->family->loop.uv, &self->log, 0);
    self->log.data = self->process.data = self;
    uv_stdio_container_t streams[] = {
        {UV_IGNORE}, {UV_IGNORE}, {UV_CREATE_PIPE | UV_WRITABLE_PIPE, {.stream = (uv_stream_t *)&self->log}}};
    // Detached, so that Ctrl-C reaches it once, by way of this process.
    const uv_process_options_t options = {.exit_cb = on_child_exit,
                                          .file = program.text,
                                          .args = arguments,
                                          .flags = UV_PROCESS_DETACHED,
                                          .stdio_count = 3,
                                          .stdio = streams};
    const int status = uv_spawn(&self->family->loop.uv, &self->process, &options);
    free((void *)arguments);
    if (status != 0) {
        uv_close((uv_handle_t *)&self->process, NULL);
        uv_close((uv_handle_t *)&self->log, NULL);
        return hs_fail(err, "cannot start a node: %s", uv_strerror(status));
    }
    self->running = self->logging = true;
    uv_read_start((uv_stream_t *)&self->log, lend_space, on_log);
    return true;
}

static void start(child *self, const char *first) {
    family *all = self->family;
    hs_strings words = {0};
    self->started = true;
    all->failed = !all->brood->command(all->brood->context, self->index, first, &words, all->err) ||
                  !spawn(self, &words, all->err);
    hs_strings_free(&words);
}

static void start_the_rest(family *all) {
    const child *first = &all->children[0];
    json_t *status = hs_store_read_status(folder_of(first).text);
    const char *address = json_string_value(json_object_get(status, "listen"));
    const bool ready = json_integer_value(json_object_get(status, "pid")) == first->process.pid &&
                       json_is_string(json_object_get(status, "state_hash"));
    for (size_t i = 1; ready && address && i < all->brood->count && !all->failed; i++)
        start(&all->children[i], address);
    json_decref(status);
}

static void advance(void *context) {
    family *all = context;
    const size_t count = all->brood->count;
    const bool all_started = all->children[count - 1].started;
    if (!all->stopping &&
        (all->failed || all->loop.interrupted || (all->first_to_fail && (all->brood->all_or_none || !all_started)))) {
        all->stopping = true;
        for (size_t i = 0; i < count; i++)
            if (all->children[i].running)
                uv_process_kill(&all->children[i].process, SIGTERM);
    }
    if (!all->stopping && !all_started)
        start_the_rest(all);
    all->loop.ended = true;
    for (size_t i = 0; i < count; i++)
        all->loop.ended &= !all->children[i].running && !all->children[i].logging;
}

static bool blame(const child *failed, hs_error *err) {
    const hs_path folder = folder_of(failed);
    if (failed->signal)
        return hs_fail(err, "the node in %s was ended by signal %d; run the command again to resume", folder.text,
                       failed->signal);
    return (failed->exit_status == 2 ? hs_fail_call : hs_fail)(err, "%s: %s", basename(folder.text), failed->complaint);
}

bool hs_brood_run(const hs_brood *brood, json_t *statuses, hs_error *err) {
    family all = {.brood = brood, .children = calloc(brood->count, sizeof(child)), .err = err};
    bool ok = all.children ? hs_loop_open(&all.loop, err) : hs_fail_memory(err);
    if (ok) {
        for (size_t i = 0; i < brood->count; i++)
            all.children[i] = (child){.family = &all, .index = i};
        start(&all.children[0], NULL);
        hs_loop_run(&all.loop, LOOK_EVERY, advance, &all);
        hs_loop_close(&all.loop);
        for (size_t i = 0; i < brood->count && all.children[i].started; i++)
            json_array_append_new(statuses, hs_store_read_status(folder_of(&all.children[i]).text));
        ok = !all.failed && (!all.first_to_fail || blame(all.first_to_fail, err));
    }
    free(all.children);
    return ok;
}
