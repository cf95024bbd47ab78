// Finds the command, runs it, and turns its outcome into output and an exit status.
#include "base/log.h"
#include "node/cli/call.h"
#include "node/cli/commands.h"
#include "node/config/nearest.h"
#include "node/text/unicode.h"

#include <signal.h>
#include <sodium.h>

enum { EXIT_DONE, EXIT_FAILED, EXIT_WRONG_CALL };

// clang-format off
static const hs_command *const commands[] = {
    &hs_command_start,
    &hs_command_invite,
    &hs_command_join,
    &hs_command_revoke,
    &hs_command_sim,
    &hs_command_status,
    &hs_command_report,
    &hs_command_export,
    &hs_command_eval,
    &hs_command_generate,
    &hs_command_tokenize,
    &hs_command_plan,
    &hs_command_bench_train,
    &hs_command_bench_codec,
    NULL,
};
// clang-format on

static void print_overview(FILE *stream) {
    fputs("Hearsay trains one language model on machines that share nothing but the internet.\n\n"
          "Usage: hearsay COMMAND [OPTIONS]\n\nCommands:\n",
          stream);
    for (const hs_command *const *command = commands; *command; command++)
        fprintf(stream, "  %-13s %.*s\n", (*command)->name, (int)strcspn((*command)->summary, "\n"),
                (*command)->summary);
    fputs("\n`hearsay COMMAND --help` lists a command's options, and `hearsay --version` gives the version.\n", stream);
}

// `words` ends with NULL. `*used` is how many of them the command's name takes.
static const hs_command *find_command(char **words, size_t *used, hs_error *err) {
    char two_words[64];
    snprintf(two_words, sizeof two_words, "%s %s", words[0], words[1] ? words[1] : "");
    hs_nearest nearest = {.typed = words[0]};
    for (const hs_command *const *command = commands; *command; command++) {
        const char *name = (*command)->name;
        *used = strchr(name, ' ') ? 2 : 1;
        if (strcmp(name, *used == 2 ? two_words : words[0]) == 0)
            return *command;
        if (*used == 2 && strncmp(name, two_words, strlen(words[0]) + 1) == 0)
            nearest.typed = two_words;
    }
    for (const hs_command *const *command = commands; *command; command++)
        hs_nearest_offer(&nearest, (*command)->name);
    hs_nearest_offer(&nearest, "help");
    hs_fail_call(err, "unknown command '%s'; the nearest is '%s', and `hearsay --help` lists them all", nearest.typed,
                 nearest.name);
    return NULL;
}

// A message may quote a path or a line that is not UTF-8, or be cut off inside a character.
static json_t *message_of(hs_error err) {
    const hs_slice text = hs_slice_of(err.message);
    for (size_t valid; (valid = hs_valid_prefix(text)) < text.size;)
        err.message[valid] = '?';
    return json_string(err.message);
}

static bool run_command(const hs_command *command, const hs_call *call, hs_error *err) {
    json_t *result = json_object();
    if (!result)
        return hs_fail_memory(err);
    const bool ok = command->run(call, result, err);
    if (!ok)
        json_object_set_new(result, "error", message_of(*err));
    if (hs_call_has(call, "json")) {
        json_dumpf(result, stdout, JSON_REAL_PRECISION(10));
        putchar('\n');
    }
    json_decref(result);
    return ok;
}

static bool dispatch(char **words, size_t count, hs_error *err) {
    if (strcmp(words[0], "--version") == 0) {
        puts("hearsay " HS_VERSION);
        return true;
    }
    if (strcmp(words[0], "--help") == 0 || strcmp(words[0], "-h") == 0 || strcmp(words[0], "help") == 0) {
        print_overview(stdout);
        return true;
    }
    size_t used = 0;
    const hs_command *command = find_command(words, &used, err);
    if (!command)
        return false;
    hs_call *call = hs_call_parse(command, words + used, count - used, err);
    if (!call) {
        const hs_error cause = *err;
        return cause.wrong_call && hs_fail_call(err, "%s (see `hearsay %s --help`)", cause.message, command->name);
    }
    bool ok = true;
    if (hs_call_has(call, "help"))
        hs_command_print_help(command);
    else
        ok = run_command(command, call, err);
    hs_call_free(call);
    return ok;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_WRONG_CALL;
    }
    // A peer that hangs up is an error on one socket, not the end of the process.
    signal(SIGPIPE, SIG_IGN);
    hs_error err = {0};
    const bool ok = (sodium_init() >= 0 || hs_fail(&err, "libsodium cannot start; check that /dev/urandom exists")) &&
                    dispatch(argv + 1, (size_t)argc - 1, &err) &&
                    ((fflush(stdout) == 0 && !ferror(stdout)) || hs_fail(&err, "cannot write to standard output: %m"));
    hs_log_live("%s", "");
    if (ok)
        return EXIT_DONE;
    hs_log("error: %s", err.message);
    return err.wrong_call ? EXIT_WRONG_CALL : EXIT_FAILED;
}
