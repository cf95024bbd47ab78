#include "kernels/cpu/onednn.h"

#include "base/memory.h"

#include <dnnl.h>
#include <stdlib.h>

// From the OpenMP runtime that oneDNN is linked with. The setting belongs to the calling thread.
void omp_set_num_threads(int threads);

enum { KEPT_PRIMITIVES = 96 };

// Everything that a primitive is made for.
typedef struct {
    hs_cpu_view left, right, out;
    int64_t has_bias, add;
} signature;

enum { LEFT, RIGHT, OUT, SCRATCH, BIAS, ARGUMENTS };

typedef struct {
    signature made_for;
    dnnl_primitive_t primitive;
    dnnl_exec_arg_t arguments[ARGUMENTS];
    size_t scratch_bytes;
} kept_primitive;

struct hs_cpu_products {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    hs_cpu_scratch scratch;
    kept_primitive kept[KEPT_PRIMITIVES];
    size_t made;
};

static void forget(kept_primitive *kept) {
    dnnl_primitive_destroy(kept->primitive);
    for (int i = 0; i < ARGUMENTS; i++)
        dnnl_memory_destroy(kept->arguments[i].memory);
    *kept = (kept_primitive){0};
}

void hs_onednn_free(hs_cpu_products *products) {
    if (!products)
        return;
    for (size_t i = 0; i < KEPT_PRIMITIVES; i++)
        forget(&products->kept[i]);
    hs_array_free(products->scratch.memory);
    dnnl_stream_destroy(products->stream);
    dnnl_engine_destroy(products->engine);
    free(products);
}

static hs_cpu_products *open_products(void) {
    hs_cpu_products *products = calloc(1, sizeof *products);
    // Texts of many lengths make many primitives, and oneDNN would keep the code of a thousand.
    if (products && !dnnl_set_primitive_cache_capacity(KEPT_PRIMITIVES) &&
        !dnnl_engine_create(&products->engine, dnnl_cpu, 0) &&
        !dnnl_stream_create(&products->stream, products->engine, dnnl_stream_default_flags))
        return products;
    hs_onednn_free(products);
    return NULL;
}

#if DNNL_VERSION_MAJOR < 3
// What we use of version 3's interface, in terms of version 2's.
typedef dnnl_memory_desc_t *description;

static dnnl_status_t dnnl_memory_desc_create_with_strides(description *made, int count, const dnnl_dims_t sizes,
                                                          dnnl_data_type_t type, const dnnl_dims_t strides) {
    *made = malloc(sizeof **made);
    return *made ? dnnl_memory_desc_init_by_strides(*made, count, sizes, type, strides) : dnnl_out_of_memory;
}

static dnnl_status_t dnnl_matmul_primitive_desc_create(dnnl_primitive_desc_t *made, dnnl_engine_t engine,
                                                       description left, description right, description bias,
                                                       description out, dnnl_primitive_attr_t attributes) {
    dnnl_matmul_desc_t matmul;
    const dnnl_status_t status = dnnl_matmul_desc_init(&matmul, left, right, bias, out);
    return status ? status : dnnl_primitive_desc_create(made, &matmul, attributes, engine, NULL);
}

#define dnnl_memory_desc_destroy free
#define dnnl_post_ops_append_sum dnnl_post_ops_append_sum_v3
#else
typedef dnnl_memory_desc_t description;
#endif

static bool describe(description *made, hs_cpu_view matrix) {
    return !dnnl_memory_desc_create_with_strides(made, 2, (dnnl_dims_t){matrix.rows, matrix.columns},
                                                 matrix.type == HS_TYPE_BF16 ? dnnl_bf16 : dnnl_f32,
                                                 (dnnl_dims_t){matrix.row_stride, matrix.column_stride});
}

static bool choose(dnnl_engine_t engine, const signature *wanted, description *operands,
                   dnnl_primitive_desc_t *chosen) {
    const hs_cpu_view bias = {1, wanted->out.columns, wanted->out.columns, 1, wanted->right.type};
    dnnl_primitive_attr_t attributes = NULL;
    dnnl_post_ops_t afterwards = NULL;
    const bool ok =
        describe(&operands[LEFT], wanted->left) && describe(&operands[RIGHT], wanted->right) &&
        describe(&operands[OUT], wanted->out) && describe(&operands[BIAS], bias) &&
        !dnnl_primitive_attr_create(&attributes) && !dnnl_post_ops_create(&afterwards) &&
        !(wanted->add && dnnl_post_ops_append_sum(afterwards, 1, 0, dnnl_data_type_undef)) &&
        !dnnl_primitive_attr_set_post_ops(attributes, afterwards) &&
        !dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user) &&
        !dnnl_matmul_primitive_desc_create(chosen, engine, operands[LEFT], operands[RIGHT],
                                           wanted->has_bias ? operands[BIAS] : NULL, operands[OUT], attributes);
    dnnl_post_ops_destroy(afterwards);
    dnnl_primitive_attr_destroy(attributes);
    return ok;
}

static bool make(dnnl_engine_t engine, const signature *wanted, kept_primitive *kept) {
    const int names[] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD, DNNL_ARG_BIAS};
    description operands[ARGUMENTS] = {0};
    dnnl_primitive_desc_t chosen = NULL;
    bool ok = choose(engine, wanted, operands, &chosen) && !dnnl_primitive_create(&kept->primitive, chosen);
    for (int i = 0; ok && i < ARGUMENTS; i++) {
        kept->arguments[i].arg = names[i];
        ok = !dnnl_memory_create(&kept->arguments[i].memory,
                                 i == SCRATCH ? dnnl_primitive_desc_query_md(chosen, dnnl_query_scratchpad_md, 0)
                                              : operands[i],
                                 engine, DNNL_MEMORY_NONE);
    }
    if (ok) {
        kept->scratch_bytes =
            dnnl_memory_desc_get_size(dnnl_primitive_desc_query_md(chosen, dnnl_query_scratchpad_md, 0));
        kept->made_for = *wanted;
    }
    for (int i = 0; i < ARGUMENTS; i++)
        dnnl_memory_desc_destroy(operands[i]);
    dnnl_primitive_desc_destroy(chosen);
    return ok;
}

static kept_primitive *find(hs_cpu_products *products, const signature *wanted) {
    for (size_t i = 0; i < HS_MIN(products->made, KEPT_PRIMITIVES); i++)
        if (!memcmp(&products->kept[i].made_for, wanted, sizeof *wanted))
            return &products->kept[i];
    kept_primitive *oldest = &products->kept[products->made++ % KEPT_PRIMITIVES];
    forget(oldest);
    return make(products->engine, wanted, oldest) ? oldest : NULL;
}

void hs_onednn_multiply(const hs_cpu_part *part, hs_cpu_block out, hs_cpu_block left, hs_cpu_block right,
                        hs_cpu_block bias, bool add) {
    hs_cpu_worker *worker = part->worker;
    const signature wanted = {left.shape, right.shape, out.shape, bias.data != NULL, add};
    omp_set_num_threads(1);
    if (!worker->products)
        worker->products = open_products();
    kept_primitive *kept = worker->products ? find(worker->products, &wanted) : NULL;
    void *scratch = kept ? hs_cpu_grow(part->cpu, &worker->products->scratch, kept->scratch_bytes) : NULL;
    void *const data[] = {left.data, right.data, out.data, scratch, bias.data};
    const int count = bias.data ? ARGUMENTS : BIAS;
    bool ok = scratch;
    for (int i = 0; ok && i < count; i++)
        ok = !dnnl_memory_set_data_handle(kept->arguments[i].memory, data[i]);
    if (!ok || dnnl_primitive_execute(kept->primitive, worker->products->stream, count, kept->arguments))
        part->cpu->failure = "run a matrix product with oneDNN, probably for lack of memory";
}
