// cuBLASLt's matrix product, column-major, with the rules of its manual on types, sizes and alignment. An algorithm
// needs all the alignment and workspace that its search was promised, and fits only the product that it was found for.
#include "tests/cuda/stand_in.h"

#include <cublasLt.h>
#include <string.h>
#include <vector>

struct cublasLtContext {};

struct Layout {
    cudaDataType type;
    uint64_t rows, columns;
    int64_t leading;

    size_t element() const {
        return type == CUDA_R_32F ? 4 : 2;
    }

    size_t bytes() const {
        return ((columns - 1) * leading + rows) * element();
    }

    float at(const void *matrix, size_t row, size_t column) const {
        const size_t index = column * leading + row;
        return type == CUDA_R_32F ? ((const float *)matrix)[index] : widen_bf16(((const uint16_t *)matrix)[index]);
    }
};

struct Operation {
    int32_t transpose_a = CUBLAS_OP_N, transpose_b = CUBLAS_OP_N;
    uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
    const void *bias = nullptr;
};

struct Preference {
    uint64_t workspace_bytes = 0;
    uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
    uint32_t alignments[4] = {256, 256, 256, 256};
};

struct Algorithm {
    Preference promised;
    uint32_t bias_alignment;
    uint64_t signature;
};

static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t), "it must fit the opaque type");

struct Product {
    Operation operation;
    Layout a, b, d;
    uint64_t depth;
};

static Product checked_product(const void *operation, const void *a, const void *b, const void *c, const void *d) {
    Product p = {*(const Operation *)operation, *(const Layout *)a, *(const Layout *)b, *(const Layout *)d};
    const Layout &addend = *(const Layout *)c;
    require(p.a.type == p.b.type && addend.type == p.d.type && (p.a.type == CUDA_R_16BF || p.d.type == CUDA_R_32F),
            "cuBLASLt does not have this combination of types");
    const bool turn_a = p.operation.transpose_a == CUBLAS_OP_T, turn_b = p.operation.transpose_b == CUBLAS_OP_T;
    p.depth = turn_a ? p.a.rows : p.a.columns;
    require((turn_a ? p.a.columns : p.a.rows) == p.d.rows && (turn_b ? p.b.columns : p.b.rows) == p.depth &&
                (turn_b ? p.b.rows : p.b.columns) == p.d.columns && addend.rows == p.d.rows &&
                addend.columns == p.d.columns,
            "the sizes of a product's matrices do not agree");
    require((p.operation.epilogue == CUBLASLT_EPILOGUE_BIAS && p.operation.bias) ||
                p.operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT,
            "an epilogue is unknown, or has no bias");
    return p;
}

static uint64_t signature_of(const Product &p) {
    uint64_t hash = p.operation.epilogue * 4 + p.operation.transpose_a * 2 + p.operation.transpose_b;
    for (const uint64_t part : {p.d.rows, p.d.columns, p.depth, (uint64_t)p.a.type, (uint64_t)p.d.type})
        hash = hash * 1000003 + part;
    return hash;
}

// op(matrix) as fp32, with the summed index innermost.
static std::vector<float> gather(const Layout &layout, const void *matrix, bool summed_down, size_t count,
                                 size_t depth) {
    std::vector<float> lines(count * depth);
    for (size_t line = 0; line < count; line++)
        for (size_t k = 0; k < depth; k++)
            lines[line * depth + k] = summed_down ? layout.at(matrix, k, line) : layout.at(matrix, line, k);
    return lines;
}

__attribute__((no_sanitize("address", "undefined"))) static float dot(const float *a, const float *b, size_t count) {
    double sum = 0;
    for (size_t k = 0; k < count; k++)
        sum += (double)a[k] * b[k];
    return (float)sum;
}

static void multiply(const Product &p, float alpha, const void *a, const void *b, float beta, void *d) {
    const auto left = gather(p.a, a, p.operation.transpose_a == CUBLAS_OP_T, p.d.rows, p.depth);
    const auto right = gather(p.b, b, p.operation.transpose_b == CUBLAS_OP_N, p.d.columns, p.depth);
    for (size_t column = 0; column < p.d.columns; column++)
        for (size_t row = 0; row < p.d.rows; row++) {
            float value = alpha * dot(&left[row * p.depth], &right[column * p.depth], p.depth);
            if (beta != 0)
                value += beta * p.d.at(d, row, column);
            if (p.operation.epilogue == CUBLASLT_EPILOGUE_BIAS) // in the type of d
                value += p.d.at(p.operation.bias, row, 0);
            if (p.d.type == CUDA_R_32F)
                ((float *)d)[column * p.d.leading + row] = value;
            else
                ((uint16_t *)d)[column * p.d.leading + row] = round_to_bf16(value);
        }
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void *alpha, const void *a,
                              cublasLtMatrixLayout_t a_layout, const void *b, cublasLtMatrixLayout_t b_layout,
                              const void *beta, const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *chosen, void *workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
    const Product p = checked_product(operation, a_layout, b_layout, c_layout, d_layout);
    Algorithm algorithm;
    memcpy((void *)&algorithm, chosen, sizeof algorithm);
    require(algorithm.signature == signature_of(p), "an algorithm was found for another product");
    require(c == d && c_layout == d_layout, "the stand-in adds only in place");
    const void *matrices[] = {a, b, c, d};
    const size_t sizes[] = {p.a.bytes(), p.b.bytes(), p.d.bytes(), p.d.bytes()};
    for (int i = 0; i < 4; i++) {
        require_device_memory(matrices[i], sizes[i]);
        require((uintptr_t)matrices[i] % algorithm.promised.alignments[i] == 0,
                "a matrix is less aligned than promised");
        require(i >= 2 || (const char *)matrices[i] + sizes[i] <= d || (char *)d + sizes[3] <= matrices[i],
                "a product's result overlaps its input");
    }
    if (p.operation.bias)
        require_device_memory(p.operation.bias, p.d.rows * p.d.element());
    require((uintptr_t)p.operation.bias % algorithm.bias_alignment == 0, "a bias is less aligned than at the search");
    require(workspace_bytes >= algorithm.promised.workspace_bytes && (uintptr_t)workspace % 256 == 0,
            "the workspace is too small or misaligned");
    require_device_memory(workspace, workspace_bytes);
    const float scale = *(const float *)alpha, keep = *(const float *)beta;
    enqueue(stream, [=] { multiply(p, scale, a, b, keep, d); });
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int,
                                              cublasLtMatmulHeuristicResult_t results[], int *count) {
    const Product p = checked_product(operation, a, b, c, d);
    const Algorithm found = {*(const Preference *)preference, 1U << __builtin_ctzll((uintptr_t)p.operation.bias | 256),
                             signature_of(p)};
    require(p.d.type == CUDA_R_32F || found.promised.reductions == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE,
            "partial sums could be kept in bf16");
    results[0] = {};
    memcpy(&results[0].algo, &found, sizeof found);
    *count = 1;
    return CUBLAS_STATUS_SUCCESS;
}

template <class Field> static cublasStatus_t set(Field &field, const void *value, size_t size) {
    require(size == sizeof field, "an attribute has the wrong size");
    memcpy(&field, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t target, cublasLtMatmulDescAttributes_t what,
                                              const void *value, size_t size) {
    Operation *operation = (Operation *)target;
    switch (what) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
        return set(operation->transpose_a, value, size);
    case CUBLASLT_MATMUL_DESC_TRANSB:
        return set(operation->transpose_b, value, size);
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
        return set(operation->epilogue, value, size);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
        return set(operation->bias, value, size);
    default:
        broken_rule("the stand-in does not know this attribute of a product");
    }
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t target,
                                                    cublasLtMatmulPreferenceAttributes_t what, const void *value,
                                                    size_t size) {
    Preference *preference = (Preference *)target;
    if (what == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
        return set(preference->workspace_bytes, value, size);
    if (what == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
        return set(preference->reductions, value, size);
    const unsigned matrix = what - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    require(matrix < 4, "the stand-in does not know this preference");
    return set(preference->alignments[matrix], value, size);
}

template <class Handle, class Object> static cublasStatus_t create(Handle *handle, Object object) {
    *handle = (Handle) new Object(object);
    return CUBLAS_STATUS_SUCCESS;
}

template <class Object> static cublasStatus_t destroy(void *handle) {
    delete (Object *)handle;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
    require_no_capture();
    return create(handle, cublasLtContext{});
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *operation, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
    require(compute == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F, "products must be summed in plain fp32");
    return create(operation, Operation{});
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
    require((type == CUDA_R_32F || type == CUDA_R_16BF) && rows > 0 && columns > 0 && leading >= (int64_t)rows,
            "a matrix is empty, of an unknown type, or taller than its leading dimension");
    return create(layout, Layout{type, rows, columns, leading});
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference) {
    return create(preference, Preference{});
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
    return destroy<cublasLtContext>(handle);
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
    return destroy<Operation>(operation);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
    return destroy<Layout>(layout);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
    return destroy<Preference>(preference);
}

const char *cublasLtGetStatusString(cublasStatus_t) {
    return "the stand-in refused";
}
