// The thread that trains. It takes its pace from the board, and never touches a socket.
#pragma once

#include "node/train/batches.h"
#include "node/train/board.h"
#include "node/train/shared.h"

typedef struct {
    hs_board *board;
    hs_shared *shared;
    const hs_settings *settings;
    hs_slot slot;
    uint64_t instance;
    uint64_t earlier_tokens; // that this node trained before this process
    uint64_t next_part;      // of the data, past all that those came from
} hs_trainer_options;

// The thread's function; `options` is an hs_trainer_options. It ends by posting news that says so.
void hs_train(void *options);
