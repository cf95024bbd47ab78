// cuDNN's graph interface as an interpreter: it does what a graph says, one operation after another. That checks the
// graph's meaning, strides and addresses. test_cudnn_plans.c asks the real library whether it has a kernel for it.
#include "tests/cuda/stand_in.h"

#include <array>
#include <cudnn.h>
#include <map>
#include <math.h>
#include <string.h>
#include <vector>

constexpr int64_t WORKSPACE_BYTES = 4096;

struct cudnnContext {
    cudaStream_t stream;
};

// Every value is widened to a word.
struct Descriptor {
    cudnnBackendDescriptorType_t type;
    bool finalized;
    std::map<int, std::vector<int64_t>> attributes;

    int64_t word(int name) const {
        return attributes.at(name)[0];
    }

    const Descriptor *link(int name) const {
        return attributes.count(name) ? (const Descriptor *)word(name) : nullptr;
    }
};

typedef std::array<int64_t, 4> Index;

struct Tensor {
    Index size, stride;
    std::vector<float> values; // laid out by the strides

    explicit Tensor(const Descriptor *of) {
        memcpy(&size, of->attributes.at(CUDNN_ATTR_TENSOR_DIMENSIONS).data(), sizeof size);
        memcpy(&stride, of->attributes.at(CUDNN_ATTR_TENSOR_STRIDES).data(), sizeof stride);
        values.resize(offset({size[0] - 1, size[1] - 1, size[2] - 1, size[3] - 1}, size) + 1);
    }

    // An index into a larger shape is broadcast, and heads are shared by neighbours.
    size_t offset(const Index &at, const Index &shape) const {
        size_t sum = 0;
        for (int axis = 0; axis < 4; axis++)
            sum += (size[axis] == shape[axis] ? at[axis] : at[axis] * size[axis] / shape[axis]) * stride[axis];
        return sum;
    }

    template <class Visit> void each(Visit visit) const {
        for (Index at = {}; at[0] < size[0]; at[0]++)
            for (at[1] = 0; at[1] < size[1]; at[1]++)
                for (at[2] = 0; at[2] < size[2]; at[2]++)
                    for (at[3] = 0; at[3] < size[3]; at[3]++)
                        visit(at, offset(at, size));
    }
};

struct Binding {
    int64_t id;
    void *address;
    float host_value;
};

struct Run {
    const Descriptor *graph;
    Binding bindings[16];
    void *workspace;
};

class Interpreter {
    const Run &run;
    std::map<const Descriptor *, Tensor> tensors;

    static bool is_bf16(const Descriptor *tensor) {
        return tensor->word(CUDNN_ATTR_TENSOR_DATA_TYPE) == CUDNN_DATA_BFLOAT16;
    }

    const Binding &binding_of(const Descriptor *tensor, size_t count) {
        const Binding *found = run.bindings;
        for (; found->id != tensor->word(CUDNN_ATTR_TENSOR_UNIQUE_ID); found++)
            require(found->id != 0, "a tensor is read before it is written, or has no address");
        if (!tensor->word(CUDNN_ATTR_TENSOR_IS_BY_VALUE)) {
            require_device_memory(found->address, count * (is_bf16(tensor) ? 2 : 4));
            require((uintptr_t)found->address % tensor->word(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) == 0,
                    "a tensor is less aligned than it was declared");
        }
        return *found;
    }

    const Tensor &read(const Descriptor *source) {
        const auto [entry, fresh] = tensors.try_emplace(source, source);
        Tensor &tensor = entry->second;
        if (!fresh)
            return tensor;
        const Binding &bound = binding_of(source, tensor.values.size());
        const bool narrow = is_bf16(source);
        if (source->word(CUDNN_ATTR_TENSOR_IS_BY_VALUE))
            tensor.values[0] = bound.host_value;
        else
            tensor.each([&](const Index &, size_t at) {
                tensor.values[at] = narrow ? widen_bf16(((uint16_t *)bound.address)[at]) : ((float *)bound.address)[at];
            });
        return tensor;
    }

    void write(const Descriptor *target, Tensor tensor) {
        const bool narrow = is_bf16(target);
        if (narrow)
            for (float &value : tensor.values)
                value = widen_bf16(round_to_bf16(machine.cudnn == CUDNN_WITH_WRONG_RESULTS ? 1.25f * value : value));
        if (!target->word(CUDNN_ATTR_TENSOR_IS_VIRTUAL)) {
            void *address = binding_of(target, tensor.values.size()).address;
            tensor.each([&](const Index &, size_t at) {
                if (narrow)
                    ((uint16_t *)address)[at] = round_to_bf16(tensor.values[at]);
                else
                    ((float *)address)[at] = tensor.values[at];
            });
        }
        require(tensors.emplace(target, std::move(tensor)).second, "a tensor is written twice");
    }

    void multiply(const Descriptor *operation) {
        const Tensor &a = read(operation->link(CUDNN_ATTR_OPERATION_MATMUL_ADESC));
        const Tensor &b = read(operation->link(CUDNN_ATTR_OPERATION_MATMUL_BDESC));
        const Descriptor *target = operation->link(CUDNN_ATTR_OPERATION_MATMUL_CDESC);
        Tensor c(target);
        require(a.size[2] == c.size[2] && a.size[3] == b.size[2] && b.size[3] == c.size[3], "sizes do not agree");
        c.each([&](const Index &at, size_t to) {
            const float *left = &a.values[a.offset({at[0], at[1], at[2], 0}, c.size)];
            const float *right = &b.values[b.offset({at[0], at[1], 0, at[3]}, c.size)];
            float sum = 0;
            for (int64_t k = 0; k < a.size[3]; k++)
                sum += left[k * a.stride[3]] * right[k * b.stride[2]];
            c.values[to] = sum;
        });
        write(target, std::move(c));
    }

    void reduce(const Descriptor *operation) {
        const int64_t how = operation->link(CUDNN_ATTR_OPERATION_REDUCTION_DESC)->word(CUDNN_ATTR_REDUCTION_OPERATOR);
        require(how == CUDNN_REDUCE_TENSOR_ADD || how == CUDNN_REDUCE_TENSOR_MAX, "a reduction is unknown");
        const Tensor &x = read(operation->link(CUDNN_ATTR_OPERATION_REDUCTION_XDESC));
        const Descriptor *target = operation->link(CUDNN_ATTR_OPERATION_REDUCTION_YDESC);
        Tensor y(target);
        y.values.assign(y.values.size(), how == CUDNN_REDUCE_TENSOR_ADD ? 0 : -INFINITY);
        x.each([&](const Index &at, size_t from) {
            float &value = y.values[y.offset(at, x.size)];
            value = how == CUDNN_REDUCE_TENSOR_ADD ? value + x.values[from] : fmaxf(value, x.values[from]);
        });
        write(target, std::move(y));
    }

    // The same memory, seen with other sizes and strides.
    void reshape(const Descriptor *operation) {
        const Descriptor *target = operation->link(CUDNN_ATTR_OPERATION_RESHAPE_YDESC);
        Tensor y(target);
        const Tensor &x = read(operation->link(CUDNN_ATTR_OPERATION_RESHAPE_XDESC));
        require(x.values.size() == y.values.size(), "a reshape changes a tensor's extent");
        y.values = x.values;
        write(target, std::move(y));
    }

    static float evaluate(int64_t mode, float x, float b, float condition, int64_t index) {
        switch (mode) {
        case CUDNN_POINTWISE_ADD:
            return x + b;
        case CUDNN_POINTWISE_SUB:
            return x - b;
        case CUDNN_POINTWISE_MUL:
            return x * b;
        case CUDNN_POINTWISE_DIV:
            return x / b;
        case CUDNN_POINTWISE_EXP:
            return expf(x);
        case CUDNN_POINTWISE_LOG:
            return machine.cudnn == CUDNN_WITH_WRONG_LOG_SUMS ? log2f(x) : logf(x);
        case CUDNN_POINTWISE_IDENTITY:
            return x;
        case CUDNN_POINTWISE_CMP_GE:
            return x >= b;
        case CUDNN_POINTWISE_GEN_INDEX:
            return (float)index;
        case CUDNN_POINTWISE_BINARY_SELECT:
            return condition ? x : b;
        default:
            broken_rule("a pointwise function is unknown");
        }
    }

    void apply(const Descriptor *operation) {
        const Descriptor *function = operation->link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
        const int64_t mode = function->word(CUDNN_ATTR_POINTWISE_MODE);
        const int64_t axis = mode == CUDNN_POINTWISE_GEN_INDEX ? function->word(CUDNN_ATTR_POINTWISE_AXIS) : 0;
        const auto input = [&](int name) { return operation->link(name) ? &read(operation->link(name)) : nullptr; };
        const Tensor *x = input(CUDNN_ATTR_OPERATION_POINTWISE_XDESC), *b = input(CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
        const Tensor *condition = input(CUDNN_ATTR_OPERATION_POINTWISE_TDESC);
        const Descriptor *target = operation->link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
        Tensor y(target);
        y.each([&](const Index &at, size_t to) {
            const auto value = [&](const Tensor *of) { return of ? of->values[of->offset(at, y.size)] : NAN; };
            y.values[to] = evaluate(mode, value(x), value(b), value(condition), at[axis]);
        });
        write(target, std::move(y));
    }

  public:
    explicit Interpreter(const Run &what) : run(what) {
    }

    void step(const Descriptor *operation) {
        memset(run.workspace, 0xff, WORKSPACE_BYTES);
        switch (operation->type) {
        case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
            return multiply(operation);
        case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
            return reduce(operation);
        case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
            return reshape(operation);
        default:
            return apply(operation);
        }
    }
};

// Scalars on the host are read now, as the real library reads them at the launch.
cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t bound) {
    const Descriptor *pack = (const Descriptor *)bound;
    const Descriptor *engine = ((const Descriptor *)plan)->link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    Run run = {
        engine->link(CUDNN_ATTR_ENGINE_OPERATION_GRAPH), {}, (void *)pack->word(CUDNN_ATTR_VARIANT_PACK_WORKSPACE)};
    require_device_memory(run.workspace, WORKSPACE_BYTES);
    const auto &ids = pack->attributes.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    for (size_t i = 0; i < ids.size(); i++) {
        void *address = (void *)pack->attributes.at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(i);
        run.bindings[i] = {ids[i], address, is_device_memory(address, 1) ? NAN : *(const float *)address};
    }
    enqueue(handle->stream, [=] {
        machine.cudnn_runs++;
        machine.kernels_fault |= machine.cudnn == CUDNN_THAT_FAULTS;
        Interpreter interpreter(run);
        for (const int64_t operation : run.graph->attributes.at(CUDNN_ATTR_OPERATIONGRAPH_OPS))
            interpreter.step((const Descriptor *)operation);
    });
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t target, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void *values) {
    Descriptor *descriptor = (Descriptor *)target;
    require(!descriptor->finalized, "a finalized descriptor was changed");
    const bool wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE ||
                      type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    const size_t size = wide ? 8 : type == CUDNN_TYPE_BOOLEAN ? 1 : 4;
    for (int64_t i = 0; i < count; i++) {
        int64_t &word = descriptor->attributes[name].emplace_back();
        memcpy(&word, (const char *)values + i * size, size);
        require(type != CUDNN_TYPE_BACKEND_DESCRIPTOR || ((Descriptor *)word)->finalized, "a descriptor is unfinished");
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t source, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t, int64_t, int64_t *count, void *values) {
    *count = 1;
    if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
        *(int64_t *)values = WORKSPACE_BYTES;
        return CUDNN_STATUS_SUCCESS;
    }
    require(name == CUDNN_ATTR_ENGINEHEUR_RESULTS, "the stand-in does not know this attribute");
    Descriptor *engine = *(Descriptor **)values;
    engine->attributes[CUDNN_ATTR_ENGINE_OPERATION_GRAPH] = {
        ((Descriptor *)source)->word(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)};
    engine->finalized = true;
    *count = machine.cudnn != CUDNN_WITHOUT_ENGINE;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t *made) {
    if (type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
        require_no_capture();
    *made = (cudnnBackendDescriptor_t) new Descriptor{type};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
    ((Descriptor *)descriptor)->finalized = true;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
    delete (Descriptor *)descriptor;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    require_no_capture();
    *handle = new cudnnContext{};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    delete handle;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

size_t cudnnGetVersion() {
    return CUDNN_VERSION;
}

size_t cudnnGetCudartVersion() {
    return machine.cudnn == CUDNN_FOR_OLDER_CUDA ? CUDART_VERSION - 1000 : CUDART_VERSION;
}

const char *cudnnGetErrorString(cudnnStatus_t) {
    return "the stand-in refused";
}
