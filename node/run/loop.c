#include "node/run/loop.h"

#include "base/macros.h"

static const int STOP_SIGNALS[] = {SIGINT, SIGTERM};
// `timeout` and its like signal a process and then its group, which must not count as a second signal.
enum { ECHO_MS = 200 };

static void step(hs_loop *loop) {
    // Stopping the handles gives the signals their usual effect again.
    for (size_t i = 0; i < HS_COUNT(loop->signals); i++)
        if (loop->interrupted && uv_now(&loop->uv) - loop->interrupted_at > ECHO_MS)
            uv_signal_stop(&loop->signals[i]);
    if (!loop->ended)
        loop->advance(loop->context);
    if (loop->ended)
        uv_stop(&loop->uv);
}

static void on_tick(uv_timer_t *tick) {
    step(tick->loop->data);
}

static void on_events(uv_check_t *check) {
    step(check->loop->data);
}

static void on_signal(uv_signal_t *handle, int number) {
    (void)number;
    hs_loop *loop = handle->loop->data;
    if (!loop->interrupted)
        loop->interrupted_at = uv_now(&loop->uv);
    loop->interrupted = true;
}

bool hs_loop_open(hs_loop *loop, hs_error *err) {
    *loop = (hs_loop){0};
    int status = uv_loop_init(&loop->uv);
    if (status == 0 && (status = uv_async_init(&loop->uv, &loop->wake, NULL)) != 0)
        uv_loop_close(&loop->uv);
    if (status != 0)
        return hs_fail(err, "cannot start the event loop: %s", uv_strerror(status));
    loop->uv.data = loop;
    uv_timer_init(&loop->uv, &loop->tick);
    uv_check_init(&loop->uv, &loop->after_events);
    uv_signal_init(&loop->uv, &loop->hang_up);
    for (size_t i = 0; i < HS_COUNT(loop->signals); i++)
        uv_signal_init(&loop->uv, &loop->signals[i]);
    return true;
}

void hs_loop_run(hs_loop *loop, double tick, void (*advance)(void *context), void *context) {
    loop->advance = advance;
    loop->context = context;
    for (size_t i = 0; i < HS_COUNT(loop->signals); i++)
        uv_signal_start(&loop->signals[i], on_signal, STOP_SIGNALS[i]);
    struct sigaction inherited;
    if (sigaction(SIGHUP, NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN) // as it is under nohup
        uv_signal_start(&loop->hang_up, on_signal, SIGHUP);
    uv_timer_start(&loop->tick, on_tick, 0, (uint64_t)(tick * 1000));
    uv_check_start(&loop->after_events, on_events);
    uv_run(&loop->uv, UV_RUN_DEFAULT);
}

// Without the handles, an echo would end the process before it has written its result.
static void outwait_echo(hs_loop *loop) {
    uv_update_time(&loop->uv);
    const uint64_t passed = uv_now(&loop->uv) - loop->interrupted_at;
    if (loop->interrupted && passed < ECHO_MS)
        uv_sleep((unsigned)(ECHO_MS - passed));
}

void hs_loop_close(hs_loop *loop) {
    outwait_echo(loop);
    uv_close((uv_handle_t *)&loop->tick, NULL);
    uv_close((uv_handle_t *)&loop->after_events, NULL);
    uv_close((uv_handle_t *)&loop->wake, NULL);
    uv_close((uv_handle_t *)&loop->hang_up, NULL);
    for (size_t i = 0; i < HS_COUNT(loop->signals); i++)
        uv_close((uv_handle_t *)&loop->signals[i], NULL);
    uv_run(&loop->uv, UV_RUN_DEFAULT);
    uv_loop_close(&loop->uv);
}
