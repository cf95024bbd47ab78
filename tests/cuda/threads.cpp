// CUDA's threads as fibers, and the instructions in which a warp acts together.
//
// The schedule is as unkind as CUDA allows, so that a missing barrier gives wrong numbers: a lane runs until it must
// wait for its warp, a warp until it must wait for its block, and the order of lanes, warps and blocks turns round
// from one to the next. Shared memory starts as NaN, and an asynchronous copy spoils its target at once and lands only
// when it is waited for.
#include "tests/cuda/shim.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))

enum { WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 128 << 10, MOST_COPIES = 64 };
enum State { FINISHED, AT_BARRIER, AT_SYNC, AT_SHUFFLE, AT_LOAD, AT_MULTIPLY };

struct Copy {
    void *to;
    const void *from;
    size_t size;
};

struct Fiber {
    void *jump[5];
    bool started;
    State state;
    unsigned exchanges;
    int copy_count;
    Copy copies[MOST_COPIES];
};

struct Offer {
    uint32_t words[6];
};

static Fiber fibers[MOST_THREADS], scheduler;
static Offer offers[2][WARP]; // two sets: a lane may make its next offer before another has read the last
static Task *thread_body;
static const void *thread_closure;
static char *shared;
static size_t shared_size;

// The built-ins save no signal mask, which makes them a hundred times quicker than swapcontext.
UNCHECKED __attribute__((noipa)) static void jump_to(Fiber *fiber) {
    __builtin_longjmp(fiber->jump, 1);
}

UNCHECKED __attribute__((noipa)) static void wait_in(State state) {
    Fiber *self = &fibers[threadIdx.x];
    self->state = state;
    if (!__builtin_setjmp(self->jump))
        jump_to(&scheduler);
}

static void fiber_main() {
    for (;;) {
        thread_body(thread_closure);
        require(fibers[threadIdx.x].copy_count == 0, "a thread ended with copies in flight");
        wait_in(FINISHED);
    }
}

UNCHECKED __attribute__((noipa)) static void start_fiber() {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, fiber_main, 0);
    fibers[threadIdx.x].started = true;
    setcontext(&context);
}

UNCHECKED __attribute__((noipa)) static void resume(unsigned thread) {
    threadIdx = {thread, 0, 0};
    if (__builtin_setjmp(scheduler.jump))
        return;
    if (!fibers[thread].started)
        start_fiber();
    jump_to(&fibers[thread]);
}

static unsigned in_order(unsigned index, unsigned count, bool backwards) {
    return backwards ? count - 1 - index : index;
}

// Runs a warp to its end or to the block's next barrier.
UNCHECKED static State run_warp(unsigned warp, bool backwards) {
    const Fiber *lanes = &fibers[warp * WARP];
    do {
        for (unsigned lane = 0; lane < WARP; lane++)
            resume(warp * WARP + (backwards ? WARP - 1 - lane : lane));
        for (unsigned lane = 1; lane < WARP; lane++)
            if (lanes[lane].state != lanes[0].state)
                broken_rule("the lanes of a warp parted ways at an instruction that needs them all");
    } while (lanes[0].state != FINISHED && lanes[0].state != AT_BARRIER);
    return lanes[0].state;
}

static void run_block(bool backwards) {
    memset(shared, 0xff, shared_size);
    for (unsigned thread = 0; thread < blockDim.x; thread++)
        fibers[thread].exchanges = 0;
    unsigned warps = blockDim.x / WARP, finished = 0;
    while (!finished)
        for (unsigned index = 0; index < warps; index++) {
            finished += run_warp(in_order(index, warps, backwards), backwards) == FINISHED;
            require(finished == 0 || finished == index + 1, "only some warps of a block reached a barrier");
        }
}

void run_grid(dim3 grid, dim3 block, size_t shared_bytes, Task *thread, const void *closure) {
    static unsigned launches;
    launches++;
    gridDim = grid;
    blockDim = block;
    thread_body = thread;
    thread_closure = closure;
    shared_size = shared_bytes;
    require(posix_memalign((void **)&shared, 128, shared_bytes) == 0, "the host is out of memory");
    unsigned blocks = grid.x * grid.y * grid.z;
    for (unsigned turn = 0; turn < blocks; turn++) {
        unsigned index = in_order(turn, blocks, launches / 2 % 2);
        blockIdx = {index % grid.x, index / grid.x % grid.y, index / grid.x / grid.y};
        run_block((launches + turn) % 2);
    }
    free(shared);
}

char *dynamic_shared() {
    return shared;
}

void __syncthreads() {
    wait_in(AT_BARRIER);
}

void __syncwarp() {
    wait_in(AT_SYNC);
}

// Gives this lane's operands, and returns every lane's.
UNCHECKED static const Offer *exchange(State instruction, Offer mine) {
    Offer *all = offers[fibers[threadIdx.x].exchanges++ % 2];
    all[threadIdx.x % WARP] = mine;
    wait_in(instruction);
    return all;
}

float __shfl_xor_sync(unsigned mask, float value, int distance) {
    require(mask == 0xffffffff && distance > 0 && distance < WARP, "a shuffle must take the whole warp and stay in it");
    const Offer *all = exchange(AT_SHUFFLE, {{__builtin_bit_cast(uint32_t, value)}});
    return __uint_as_float(all[threadIdx.x % WARP ^ distance].words[0]);
}

uint32_t pack_bf16(float low, float high) {
    return round_to_bf16(low) | (uint32_t)round_to_bf16(high) << 16;
}

static void require_shared(const void *pointer, size_t size) {
    size_t offset = (uintptr_t)pointer - (uintptr_t)shared;
    require(offset < shared_size && offset + size <= shared_size && offset % size == 0,
            "an address is outside shared memory or misaligned");
}

static void copy_async(void *to, const void *from, bool valid, size_t size) {
    require_shared(to, size);
    require((uintptr_t)from % size == 0, "the source of cp.async is misaligned");
    require_device_memory(from, size);
    Fiber *self = &fibers[threadIdx.x];
    require(self->copy_count < MOST_COPIES, "more copies are in flight than the shim holds");
    self->copies[self->copy_count++] = {to, valid ? from : nullptr, size};
    memset(to, 0xff, size);
}

void copy_async_16(void *to, const void *from, bool valid) {
    copy_async(to, from, valid, 16);
}

void copy_async_4(void *to, const void *from, bool valid) {
    copy_async(to, from, valid, 4);
}

void wait_for_copies() {
    for (Fiber *self = &fibers[threadIdx.x]; self->copy_count > 0;) {
        Copy copy = self->copies[--self->copy_count];
        copy.from ? memcpy(copy.to, copy.from, copy.size) : memset(copy.to, 0, copy.size);
    }
}

UNCHECKED static inline uint32_t half_of(const Offer &offer, unsigned index) {
    return offer.words[index / 2] >> index % 2 * 16 & 0xffff;
}

static const Offer *exchange_rows(const void *row) {
    require_shared(row, 16);
    Offer mine = {};
    memcpy(mine.words, row, 16);
    return exchange(AT_LOAD, mine);
}

// In the fragment layouts, lane 4 x group + member holds elements 2 x member and the next of row `group`.
UNCHECKED void load_matrices(uint32_t (&to)[4], const void *row) {
    const Offer *rows = exchange_rows(row);
    unsigned group = threadIdx.x % WARP / 4, member = threadIdx.x % 4;
    for (int matrix = 0; matrix < 4; matrix++)
        to[matrix] = rows[8 * matrix + group].words[member];
}

UNCHECKED void load_matrices_transposed(uint32_t (&to)[4], const void *row) {
    const Offer *rows = exchange_rows(row);
    unsigned group = threadIdx.x % WARP / 4, member = threadIdx.x % 4;
    for (int matrix = 0; matrix < 4; matrix++) {
        const Offer *pair = &rows[8 * matrix + 2 * member];
        to[matrix] = half_of(pair[0], group) | half_of(pair[1], group) << 16;
    }
}

// Element i of a lane's A is at row group + 8 (i / 2 % 2) and column 2 member + i % 2 + 8 (i / 4). Element i of its B
// is at row 2 member + i % 2 + 8 (i / 2) and column group. Its sum i is at row group + 8 (i / 2) and column
// 2 member + i % 2.
UNCHECKED void multiply_add(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    const Offer *all = exchange(AT_MULTIPLY, {{a[0], a[1], a[2], a[3], b0, b1}});
    unsigned group = threadIdx.x % WARP / 4, member = threadIdx.x % 4;
    for (unsigned i = 0; i < 4; i++) {
        unsigned row = group + 8 * (i / 2), column = 2 * member + i % 2;
#pragma GCC unroll 16
        for (unsigned k = 0; k < 16; k++) {
            uint32_t left = half_of(all[row % 8 * 4 + k % 8 / 2], k % 2 + 2 * (row / 8) + 4 * (k / 8));
            uint32_t right = half_of(all[column * 4 + k % 8 / 2], 8 + k % 2 + 2 * (k / 8));
            sums[i] += __builtin_bit_cast(float, left << 16) * __builtin_bit_cast(float, right << 16);
        }
    }
}
