// How far a round's update goes. For each coefficient a sender works out
//
//     look-ahead = reach x direction + carry
//     step       = lr x progress + look-ahead
//     carry      = repeat x look-ahead + feedback x (step - what is sent)
//
// With the progress as the direction and constant factors, that is Nesterov's momentum with error feedback.
#pragma once

#include "proto/spec.h"

typedef struct {
    float lr, reach, repeat, feedback;
    float output_reach; // for the output layer
    bool flattens;      // the direction is the progress with its singular values evened out
} hs_stride;

hs_stride hs_stride_for(const hs_spec *spec, uint32_t round, uint32_t authors);

// Steps taken while the updates travel make up, in the dominant directions, for the same error as the move to the
// shared weights does. Counting both would overshoot, so both give way. What is left out counts as own progress.
typedef struct {
    float flattening; // the share of that progress that is flattened; 0 for the plain sum
    float damping;    // the share of the move that is left out in that progress's dominant directions
} hs_merge;

hs_merge hs_merge_for(const hs_spec *spec, uint32_t stale_steps);
