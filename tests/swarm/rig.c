// Linked into the program with --wrap, this makes `hearsay-rigged`: the same code on a machine that the environment
// makes slow or broken.
//
//     RIG_GATE          a file that holds a round; the node stops one step into that round, until the file changes
//     RIG_STEP_SECONDS  added to each step, asleep
//     RIG_BAD_BATCH     this batch cannot be read, counted from 1
//     RIG_CLOCK         seconds added to its clocks, which also leap a day whenever it is thawed
//     RIG_SAVE_SECONDS  how far its clocks leap during each checkpoint
//     RIG_KILL_AT       SIGKILL at this change to the disk, counted from 1
//     RIG_FULL_AT       no space left, from this change on
//     RIG_DEFECT        `nan-weights`, `nan`, `huge`, `random`, `false-tokens` or `garbage`
#include "base/file.h"
#include "base/random.h"
#include "base/units.h"
#include "net/net.h"
#include "node/model/model.h"
#include "node/train/batches.h"
#include "node/train/board.h"
#include "node/train/outer.h"
#include "proto/encoder.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#define WRAP(name) __typeof__(name) __real_##name, __wrap_##name

static double number(const char *name) {
    const char *text = getenv(name);
    return text ? strtod(text, NULL) : 0;
}

static void nap(double seconds) {
    usleep((useconds_t)(seconds * 1e6));
}

static bool has_defect(const char *name) {
    const char *defect = getenv("RIG_DEFECT");
    return defect && strcmp(defect, name) == 0;
}

static bool is_at_gate(const hs_progress *progress) {
    const char *path = getenv("RIG_GATE");
    hs_buffer text = {0};
    hs_error err;
    const bool held = path && progress->steps && hs_file_read(path, 32, &text, &err) &&
                      progress->round >= strtoul((const char *)text.data, NULL, 10);
    hs_buffer_free(&text);
    return held;
}

static bool held_at_gate;

// The gate looks like data that is not there yet, so the trainer still does everything but step.
WRAP(hs_batches_next);
bool __wrap_hs_batches_next(hs_batches *batches, const hs_pace *pace, hs_progress *progress, bool *filled,
                            hs_error *err) {
    nap(number("RIG_STEP_SECONDS"));
    held_at_gate = is_at_gate(progress);
    *filled = false;
    static int batches_read;
    if (!held_at_gate && ++batches_read == (int)number("RIG_BAD_BATCH"))
        return hs_fail(err, "the data is gone");
    return held_at_gate || __real_hs_batches_next(batches, pace, progress, filled, err);
}

WRAP(hs_board_await_orders);
void __wrap_hs_board_await_orders(hs_board *board, uint64_t serial) {
    if (held_at_gate)
        nap(0.03);
    else
        __real_hs_board_await_orders(board, serial);
    held_at_gate = false;
}

static atomic_int seconds_leapt;

static void thaw(int signal_number) {
    (void)signal_number;
    seconds_leapt += 86400;
}

static double clock_offset;

__attribute__((constructor)) static void set_clocks(void) {
    clock_offset = number("RIG_CLOCK");
    if (clock_offset)
        sigaction(SIGCONT, &(struct sigaction){.sa_handler = thaw, .sa_flags = SA_RESTART}, NULL);
}

WRAP(hs_now);
double __wrap_hs_now(void) {
    return __real_hs_now() + clock_offset + seconds_leapt;
}

WRAP(time);
time_t __wrap_time(time_t *unused) {
    return __real_time(unused) + (time_t)(__wrap_hs_now() - __real_hs_now());
}

WRAP(hs_outer_save);
bool __wrap_hs_outer_save(hs_outer *outer, hs_piece_io *write, void *context, hs_error *err) {
    seconds_leapt += (int)number("RIG_SAVE_SECONDS");
    return __real_hs_outer_save(outer, write, context, err);
}

static bool disk_is_full(void) {
    static atomic_int changes;
    const int change = ++changes, full_at = (int)number("RIG_FULL_AT");
    if (change == (int)number("RIG_KILL_AT"))
        kill(getpid(), SIGKILL);
    const bool full = full_at && change >= full_at;
    if (full)
        errno = ENOSPC;
    return full;
}

// Before a flush a file is cut short; at the first sync it is whole, and at the second it has its name.
WRAP(fflush);
int __wrap_fflush(FILE *stream) {
    return stream != stdout && stream != stderr && disk_is_full() ? EOF : __real_fflush(stream);
}

WRAP(fsync);
int __wrap_fsync(int file) {
    return disk_is_full() ? -1 : __real_fsync(file);
}

WRAP(mkdir);
int __wrap_mkdir(const char *path, mode_t mode) {
    return !hs_file_exists(path) && disk_is_full() ? -1 : __real_mkdir(path, mode);
}

WRAP(pwrite64);
ssize_t __wrap_pwrite64(int file, const void *data, size_t size, off64_t offset) {
    return disk_is_full() ? -1 : __real_pwrite64(file, data, size, offset);
}

WRAP(remove);
int __wrap_remove(const char *path) {
    disk_is_full();
    return __real_remove(path);
}

WRAP(hs_model_step);
bool __wrap_hs_model_step(hs_model *model, const int32_t *tokens, const int32_t *targets,
                          const hs_step_options *options, hs_step_result *result, hs_error *err) {
    hs_step_options spoilt = *options;
    if (has_defect("nan-weights"))
        spoilt.lr = NAN;
    return __real_hs_model_step(model, tokens, targets, &spoilt, result, err);
}

// A random update is as large as the true one, so that no norm gives it away.
WRAP(hs_encode_tile);
void __wrap_hs_encode_tile(const hs_coding *coding, const hs_band *band, const hs_tile *tile, float *coefficients,
                           hs_buffer *out) {
    static atomic_ullong draws;
    const bool random = has_defect("random");
    const float factor = has_defect("huge") ? 1000 : 1;
    float before[HS_TILE_SIZE];
    memcpy(before, coefficients, tile->size * sizeof *before);
    for (size_t i = 0; i < tile->size; i++) {
        const uint64_t draw = random ? hs_random_at(1, draws++) : 2 * i;
        coefficients[i] = before[draw / 2 % tile->size] * (draw % 2 ? -factor : factor);
    }
    __real_hs_encode_tile(coding, band, tile, coefficients, out);
    for (size_t i = 0; i < tile->size; i++)
        coefficients[i] /= factor;
}

// The format has no way to say NaN, so `nan` fills the first half of the body with its bits.
WRAP(hs_update_draft);
hs_update *__wrap_hs_update_draft(uint32_t round, uint64_t tokens, hs_buffer *body) {
    for (size_t at = 1; has_defect("nan") && at < body->size / 2; at += sizeof(float))
        memcpy(body->data + at, &(float){NAN}, sizeof(float));
    return __real_hs_update_draft(round, has_defect("false-tokens") ? UINT64_C(1) << 60 : tokens, body);
}

WRAP(hs_net_send);
void __wrap_hs_net_send(hs_net *net, hs_link_id id, hs_net_lane lane, hs_slice message) {
    static const uint8_t garbage[] = {0xc1, 0xff, 0x00, 0x17};
    const bool spoil = lane == HS_NET_BULK && has_defect("garbage");
    __real_hs_net_send(net, id, lane, spoil ? (hs_slice){garbage, sizeof garbage} : message);
}
