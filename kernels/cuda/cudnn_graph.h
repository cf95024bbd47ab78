// Writes a cuDNN operation graph as a list of expressions, through the library's C interface, and plans and runs it.
// The first failure sticks in the graph, so that a builder can make many calls and check once.
#pragma once

#include "kernels/cuda/attention.h"

#include <cudnn.h>

#define HS_CUDNN_FUNCTIONS(X)        \
    X(cudnnBackendCreateDescriptor)  \
    X(cudnnBackendDestroyDescriptor) \
    X(cudnnBackendExecute)           \
    X(cudnnBackendFinalize)          \
    X(cudnnBackendGetAttribute)      \
    X(cudnnBackendSetAttribute)      \
    X(cudnnCreate)                   \
    X(cudnnDestroy)                  \
    X(cudnnGetCudartVersion)         \
    X(cudnnGetErrorString)           \
    X(cudnnGetVersion)               \
    X(cudnnSetStream)

struct hs_cudnn {
    HS_CUDNN_FUNCTIONS(HS_CUDA_FUNCTION)
    cudnnHandle_t handle;
    hs_cudnn_plan *plans;
};

enum { HS_CUDNN_MOST_DESCRIPTORS = 160, HS_CUDNN_MOST_OPERATIONS = 32, HS_CUDNN_MOST_INPUTS = 16 };

struct hs_cudnn_plan {
    hs_cudnn *cudnn;
    hs_cudnn_plan *next;
    cudnnStatus_t status;
    int descriptor_count, operation_count, role_count;
    cudnnBackendDescriptor_t descriptors[HS_CUDNN_MOST_DESCRIPTORS], operations[HS_CUDNN_MOST_OPERATIONS], execution;
    int64_t roles[HS_CUDNN_MOST_INPUTS];
};

// Sequences x heads x rows x columns.
typedef struct {
    cudnnDataType_t type;
    int64_t size[4], stride[4]; // strides of 0 are filled in as dense
    // Its place, above 0, among the addresses given to hs_cudnn_execute. Without one, it never leaves the chip.
    int role;
    bool on_host; // a scalar that is read at the launch
    cudnnBackendDescriptor_t descriptor;
} hs_cudnn_tensor;

hs_cudnn_plan *hs_cudnn_begin(hs_cudnn *cudnn);
hs_cudnn_tensor hs_cudnn_declare(hs_cudnn_plan *plan, hs_cudnn_tensor tensor);

// Each declares `result`, and returns it.
hs_cudnn_tensor hs_cudnn_multiply(hs_cudnn_plan *plan, hs_cudnn_tensor result, hs_cudnn_tensor a, hs_cudnn_tensor b);
hs_cudnn_tensor hs_cudnn_reduce(hs_cudnn_plan *plan, hs_cudnn_tensor result, cudnnReduceTensorOp_t how,
                                hs_cudnn_tensor x);
hs_cudnn_tensor hs_cudnn_reshape(hs_cudnn_plan *plan, hs_cudnn_tensor result, hs_cudnn_tensor x);

typedef struct {
    cudnnPointwiseMode_t mode;
    hs_cudnn_tensor x, b, condition; // those that the mode takes
    int64_t axis;                    // for CUDNN_POINTWISE_GEN_INDEX
} hs_cudnn_pointwise;

hs_cudnn_tensor hs_cudnn_apply(hs_cudnn_plan *plan, hs_cudnn_tensor result, hs_cudnn_pointwise how);

bool hs_cudnn_finish(hs_cudnn_plan *plan, size_t *workspace_bytes, hs_error *err);
// `addresses` is indexed by role.
bool hs_cudnn_execute(const hs_cudnn_plan *plan, const void *const *addresses, void *workspace, hs_error *err);
