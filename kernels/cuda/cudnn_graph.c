#include "kernels/cuda/cudnn_graph.h"

#include <assert.h>
#include <stdlib.h>

// Earlier releases have known faults in fused attention.
enum { OLDEST_VERSION = 91002 };
enum { ENGINES_TO_TRY = 8 };

typedef cudnnBackendDescriptor_t descriptor;

typedef struct {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count; // 0 leaves the attribute out
    const void *values;
} attribute;

#define LINK(name, target) \
    { name, CUDNN_TYPE_BACKEND_DESCRIPTOR, (target) != NULL, &(target) }

static bool check(const hs_cudnn *cudnn, cudnnStatus_t status, const char *doing, hs_error *err) {
    return status == CUDNN_STATUS_SUCCESS ||
           hs_fail(err, "cuDNN cannot %s (%s)", doing, cudnn->cudnnGetErrorString(status));
}

// Builds for every CUDA have one file name, and one that cannot find its own CUDA's cuBLASLt may end the process.
static bool check_versions(const hs_cudnn *cudnn, hs_error *err) {
    const size_t cuda = cudnn->cudnnGetCudartVersion() / 1000;
    if (cuda != CUDART_VERSION / 1000)
        return hs_fail(err, "the installed cuDNN is for CUDA %zu, and this build is for CUDA %d", cuda,
                       CUDART_VERSION / 1000);
    return cudnn->cudnnGetVersion() >= OLDEST_VERSION || hs_fail(err, "cuDNN 9.10.2 or later is needed");
}

hs_cudnn *hs_cudnn_open(cudaStream_t stream, hs_error *err) {
    hs_cudnn *cudnn = calloc(1, sizeof *cudnn);
    if (!cudnn) {
        hs_fail_memory(err);
        return NULL;
    }
#define SYMBOL(name) {#name, &cudnn->name},
    const hs_cuda_symbol symbols[] = {HS_CUDNN_FUNCTIONS(SYMBOL)};
    if (hs_cuda_load(HS_CUDA_LIBRARY("cudnn", CUDNN_MAJOR), symbols, HS_COUNT(symbols), err) &&
        check_versions(cudnn, err) && check(cudnn, cudnn->cudnnCreate(&cudnn->handle), "start", err) &&
        check(cudnn, cudnn->cudnnSetStream(cudnn->handle, stream), "start", err))
        return cudnn;
    hs_cudnn_close(cudnn);
    return NULL;
}

void hs_cudnn_close(hs_cudnn *cudnn) {
    while (cudnn && cudnn->plans) {
        hs_cudnn_plan *plan = cudnn->plans;
        while (plan->descriptor_count > 0)
            cudnn->cudnnBackendDestroyDescriptor(plan->descriptors[--plan->descriptor_count]);
        cudnn->plans = plan->next;
        free(plan);
    }
    if (cudnn && cudnn->handle)
        cudnn->cudnnDestroy(cudnn->handle);
    free(cudnn);
}

hs_cudnn_plan *hs_cudnn_begin(hs_cudnn *cudnn) {
    hs_cudnn_plan *plan = calloc(1, sizeof *plan);
    if (plan) {
        plan->cudnn = cudnn;
        plan->next = cudnn->plans;
        cudnn->plans = plan;
    }
    return plan;
}

static cudnnStatus_t fill(const hs_cudnn *cudnn, descriptor target, const attribute *attributes, size_t count) {
    for (const attribute *each = attributes; each < attributes + count; each++) {
        const cudnnStatus_t status =
            each->count ? cudnn->cudnnBackendSetAttribute(target, each->name, each->type, each->count, each->values)
                        : 0;
        if (status != CUDNN_STATUS_SUCCESS)
            return status;
    }
    return cudnn->cudnnBackendFinalize(target);
}

static descriptor create(hs_cudnn_plan *plan, cudnnBackendDescriptorType_t type) {
    descriptor made = NULL;
    if (plan->status == CUDNN_STATUS_SUCCESS)
        plan->status = plan->cudnn->cudnnBackendCreateDescriptor(type, &made);
    assert(plan->descriptor_count < HS_CUDNN_MOST_DESCRIPTORS);
    if (made)
        plan->descriptors[plan->descriptor_count++] = made;
    return made;
}

static descriptor make(hs_cudnn_plan *plan, cudnnBackendDescriptorType_t type, const attribute *attributes,
                       size_t count) {
    descriptor made = create(plan, type);
    if (made)
        plan->status = fill(plan->cudnn, made, attributes, count);
    return made;
}

#define MAKE(plan, type, ...) make(plan, type, (attribute[]){__VA_ARGS__}, HS_COUNT(((attribute[]){__VA_ARGS__})))

static void add_operation(hs_cudnn_plan *plan, descriptor operation) {
    assert(plan->operation_count < HS_CUDNN_MOST_OPERATIONS);
    plan->operations[plan->operation_count++] = operation;
}

hs_cudnn_tensor hs_cudnn_declare(hs_cudnn_plan *plan, hs_cudnn_tensor tensor) {
    for (int axis = 3; axis >= 0; axis--)
        if (tensor.stride[axis] == 0)
            tensor.stride[axis] = axis == 3 ? 1 : tensor.stride[axis + 1] * tensor.size[axis + 1];
    const bool is_virtual = tensor.role == 0;
    const int64_t id = is_virtual ? HS_CUDNN_MOST_INPUTS + plan->descriptor_count : tensor.role, alignment = 16;
    if (!is_virtual)
        plan->roles[plan->role_count++] = id;
    tensor.descriptor = MAKE(plan, CUDNN_BACKEND_TENSOR_DESCRIPTOR, //
                             {CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &tensor.type},
                             {CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, 4, tensor.size},
                             {CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, 4, tensor.stride},
                             {CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &id},
                             {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &alignment},
                             {CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1, &is_virtual},
                             {CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, 1, &tensor.on_host});
    return tensor;
}

static const cudnnDataType_t in_float = CUDNN_DATA_FLOAT;

hs_cudnn_tensor hs_cudnn_multiply(hs_cudnn_plan *plan, hs_cudnn_tensor result, hs_cudnn_tensor a, hs_cudnn_tensor b) {
    result = hs_cudnn_declare(plan, result);
    descriptor how =
        MAKE(plan, CUDNN_BACKEND_MATMUL_DESCRIPTOR, {CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &in_float});
    add_operation(plan, MAKE(plan, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
                             LINK(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.descriptor),
                             LINK(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.descriptor),
                             LINK(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result.descriptor),
                             LINK(CUDNN_ATTR_OPERATION_MATMUL_DESC, how)));
    return result;
}

hs_cudnn_tensor hs_cudnn_reduce(hs_cudnn_plan *plan, hs_cudnn_tensor result, cudnnReduceTensorOp_t how,
                                hs_cudnn_tensor x) {
    result = hs_cudnn_declare(plan, result);
    descriptor reduction = MAKE(plan, CUDNN_BACKEND_REDUCTION_DESCRIPTOR, //
                                {CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &in_float},
                                {CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, 1, &how});
    add_operation(plan, MAKE(plan, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
                             LINK(CUDNN_ATTR_OPERATION_REDUCTION_DESC, reduction),
                             LINK(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.descriptor),
                             LINK(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result.descriptor)));
    return result;
}

hs_cudnn_tensor hs_cudnn_reshape(hs_cudnn_plan *plan, hs_cudnn_tensor result, hs_cudnn_tensor x) {
    result = hs_cudnn_declare(plan, result);
    add_operation(plan, MAKE(plan, CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR,
                             LINK(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x.descriptor),
                             LINK(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, result.descriptor)));
    return result;
}

hs_cudnn_tensor hs_cudnn_apply(hs_cudnn_plan *plan, hs_cudnn_tensor result, hs_cudnn_pointwise how) {
    result = hs_cudnn_declare(plan, result);
    const cudnnDataType_t precision = result.type == CUDNN_DATA_BOOLEAN ? CUDNN_DATA_BOOLEAN : CUDNN_DATA_FLOAT;
    descriptor function =
        MAKE(plan, CUDNN_BACKEND_POINTWISE_DESCRIPTOR, //
             {CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &how.mode},
             {CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, 1, &precision},
             {CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, how.mode == CUDNN_POINTWISE_GEN_INDEX, &how.axis});
    add_operation(plan, MAKE(plan, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
                             LINK(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function),
                             LINK(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, how.x.descriptor),
                             LINK(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result.descriptor),
                             LINK(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, how.b.descriptor),
                             LINK(CUDNN_ATTR_OPERATION_POINTWISE_TDESC, how.condition.descriptor)));
    return result;
}

// The heuristic's choices, from the best.
static int64_t list_engines(hs_cudnn_plan *plan, descriptor *engines) {
    const cudnnBackendHeurMode_t mode = CUDNN_HEUR_MODE_A;
    descriptor graph =
        MAKE(plan, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
             {CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, plan->operation_count, plan->operations},
             {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &plan->cudnn->handle});
    descriptor heuristic =
        MAKE(plan, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, LINK(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph),
             {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode});
    for (int i = 0; i < ENGINES_TO_TRY; i++)
        engines[i] = create(plan, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    int64_t count = 0;
    if (plan->status == CUDNN_STATUS_SUCCESS)
        plan->status = plan->cudnn->cudnnBackendGetAttribute(
            heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, ENGINES_TO_TRY, &count, engines);
    return HS_MIN(count, ENGINES_TO_TRY);
}

bool hs_cudnn_finish(hs_cudnn_plan *plan, size_t *workspace_bytes, hs_error *err) {
    descriptor engines[ENGINES_TO_TRY];
    const int64_t count = list_engines(plan, engines);
    if (!check(plan->cudnn, plan->status, "take the graph", err))
        return false;
    plan->status = CUDNN_STATUS_NOT_SUPPORTED;
    for (int i = 0; i < count && plan->status != CUDNN_STATUS_SUCCESS; i++) {
        plan->status = CUDNN_STATUS_SUCCESS;
        plan->execution = MAKE(plan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                               LINK(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engines[i]),
                               {CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, &plan->cudnn->handle});
    }
    int64_t bytes = 0, written = 0;
    if (plan->status == CUDNN_STATUS_SUCCESS)
        plan->status = plan->cudnn->cudnnBackendGetAttribute(plan->execution, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                                             CUDNN_TYPE_INT64, 1, &written, &bytes);
    *workspace_bytes = (size_t)bytes;
    return check(plan->cudnn, plan->status, "make a plan", err);
}

bool hs_cudnn_execute(const hs_cudnn_plan *plan, const void *const *addresses, void *workspace, hs_error *err) {
    const hs_cudnn *cudnn = plan->cudnn;
    const void *bound[HS_CUDNN_MOST_INPUTS];
    for (int i = 0; i < plan->role_count; i++)
        bound[i] = addresses[plan->roles[i]];
    const attribute attributes[] = {
        {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, plan->role_count, bound},
        {CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, plan->role_count, plan->roles},
        {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace},
    };
    descriptor pack = NULL;
    const bool launched =
        check(cudnn, cudnn->cudnnBackendCreateDescriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &pack), "bind", err) &&
        check(cudnn, fill(cudnn, pack, attributes, HS_COUNT(attributes)), "bind", err) &&
        check(cudnn, cudnn->cudnnBackendExecute(cudnn->handle, plan->execution, pack), "run its plan", err);
    if (pack)
        cudnn->cudnnBackendDestroyDescriptor(pack);
    return launched;
}
