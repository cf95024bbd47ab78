// Causal attention, for a block of QUERIES at a time, so that memory grows with the length and not with its square.
// Scores are kept as keys x queries: each lane then follows one query, and the softmax never sums across lanes.
#include "kernels/cpu/cells.h"

enum { QUERIES = 32, KEYS_TOGETHER = 64 };

typedef struct {
    hs_attention op;
    void *out;       // read by the backward pass
    float *log_sums; // NULL when decoding
    const void *qkv;
    const void *keys; // rows of keys and then values, in qkv or the cache
    size_t key_stride;
    void *d_qkv;
    const void *d_out;
} attention_job;

// One query head of one sequence.
typedef struct {
    head_rows queries, keys, values, out;
    size_t first_sum;          // in log_sums
    size_t width, padded_keys; // rounded up to whole tiles
    size_t depth;              // the head's size in cells
    float scale;
} head_view;

static size_t qkv_stride(const hs_attention *op) {
    return (size_t)(op->heads + 2 * op->kv_heads) * op->head_size;
}

HS_FORMULA head_view view_head(const attention_job *job, hs_type type, size_t sequence, size_t head) {
    const hs_attention *op = &job->op;
    const size_t size = op->head_size, row = sequence * op->length, keys = op->first_position + op->length;
    const size_t key = row * job->key_stride + head / (op->heads / op->kv_heads) * size;
    return (head_view){
        .queries = {type, job->qkv, row * qkv_stride(op) + head * size, qkv_stride(op), op->length, size},
        .keys = {type, job->keys, key, job->key_stride, keys, size},
        .values = {type, job->keys, key + op->kv_heads * size, job->key_stride, keys, size},
        .out = {type, job->out, (row * op->heads + head) * size, op->heads * size, op->length, size},
        .first_sum = (sequence * op->heads + head) * op->length,
        .width = HS_ROUND_UP(size, TILE_COLUMNS),
        .padded_keys = HS_ROUND_UP(keys, QUERIES),
        .depth = HS_CEIL_DIV(size, IN_CELL),
        .scale = 1 / sqrtf((float)size)};
}

HS_FORMULA head_rows block_of(head_rows all, size_t first_row) {
    all.first += first_row * all.stride;
    all.rows = HS_MIN(QUERIES, all.rows - first_row);
    return all;
}

// Writes `sums`, whose rows are `width` long, to the same place in `values` that `where` has in its own matrix.
HS_FORMULA void unpack(void *values, head_rows where, const float *sums, size_t width, const float *row_scales) {
    for (size_t row = 0; row < where.rows; row++)
        for (size_t i = 0; i < where.columns; i += LANES)
            store(where.type, values, where.first + row * where.stride + i, where.columns - i,
                  *(const vector *)&sums[row * width + i] * (row_scales ? row_scales[row] : 1));
}

// Hands out consecutive pieces of scratch memory.
static void *take(cell **room, size_t cells) {
    *room += cells;
    return *room - cells;
}

// `scores` has rows for keys `first_key` to `end` - 1; the block's first query is at `position`.
static void hide_the_future(float *scores, size_t first_key, size_t end, size_t position) {
    for (size_t key = HS_MAX(first_key, position + 1); key < end; key++) {
        float *row = scores + (key - first_key) * QUERIES;
        const int hidden = (int)(key - position);
#pragma omp simd
        for (int query = 0; query < QUERIES; query++)
            row[query] = query < hidden ? -INFINITY : row[query];
    }
}

// Leaves weights that do not yet sum to 1, as cells for a sum over keys.
static void soften(cell *weights, const float *scores, size_t keys, float scale, float *mosts, float *sums) {
    for (size_t query = 0; query < QUERIES; query += LANES) {
        vector most[4], sum = {0};
        for (size_t i = 0; i < 4; i++)
            most[i] = splat(-INFINITY);
        for (size_t key = 0; key < keys; key += 4)
            for (size_t i = 0; i < 4; i++)
                most[i] = larger(most[i], *(const vector *)&scores[(key + i) * QUERIES + query]);
        const vector shift = larger(larger(most[0], most[1]), larger(most[2], most[3])) * scale;
        for (size_t key = 0; key < keys; key += IN_CELL) {
            vector weight[IN_CELL];
#pragma GCC unroll 2
            for (size_t i = 0; i < IN_CELL; i++) {
                weight[i] = exponential(*(const vector *)&scores[(key + i) * QUERIES + query] * scale - shift);
                sum += weight[i];
            }
            *(vector_bits *)&weights[key / IN_CELL * QUERIES + query] = cells_down(weight);
        }
        *(vector *)&mosts[query] = shift;
        *(vector *)&sums[query] = sum;
    }
}

static void attend(const attention_job *job, const head_view *head, cell *room) {
    const size_t width = head->width, rows = head->padded_keys;
    cell *keys = take(&room, rows * width / IN_CELL), *values = take(&room, rows * width / IN_CELL);
    cell *queries = take(&room, QUERIES * width), *weights = take(&room, rows * QUERIES / IN_CELL);
    float *scores = take(&room, rows * QUERIES), *out = take(&room, QUERIES * width);
    pack_across(keys, head->keys, rows, width);
    pack_down(values, head->values, rows, width);
    for (size_t first = 0; first < job->op.length; first += QUERIES) {
        const head_rows block = block_of(head->queries, first);
        const size_t position = job->op.first_position + first, seen = HS_ROUND_UP(position + block.rows, TILE_ROWS);
        float mosts[QUERIES], sums[QUERIES];
        pack_transposed(queries, block, QUERIES, width, (cell *)out);
        multiply_cells(scores, false, (left_factor){keys, width / IN_CELL, 1}, queries, seen, QUERIES, head->depth);
        hide_the_future(scores, 0, seen, position);
        soften(weights, scores, seen, head->scale, mosts, sums);
        multiply_cells(out, false, (left_factor){weights, 1, QUERIES}, values, QUERIES, width, seen / IN_CELL);
        for (size_t i = 0; job->log_sums && i < block.rows; i++)
            job->log_sums[head->first_sum + first + i] = mosts[i] + logf(sums[i]);
        for (size_t i = 0; i < QUERIES; i++)
            sums[i] = 1 / sums[i];
        unpack(job->out, block_of(head->out, first), out, width, sums);
    }
}

// Decoding has one query, which would leave all lanes but one idle.
static void attend_once(const attention_job *job, const head_view *head, cell *room) {
    const head_rows keys = head->keys;
    float *weights = take(&room, head->padded_keys), *out = take(&room, head->width), most = -INFINITY;
    for (size_t key = 0; key < keys.rows; key++) {
        weights[key] =
            dot(keys.type, job->qkv, head->queries.first, keys.values, keys.first + key * keys.stride, keys.columns);
        most = HS_MAX(most, weights[key]);
    }
    vector sums = {0};
    for (size_t key = 0; key < keys.rows; key += LANES) {
        vector *weight = (vector *)&weights[key];
        *weight = exponential(first_lanes((*weight - most) * head->scale, keys.rows - key, -INFINITY));
        sums += *weight;
    }
    memset(out, 0, head->width * sizeof *out);
    for (size_t key = 0; key < keys.rows; key++)
        for (size_t i = 0; i < keys.columns; i += LANES)
            *(vector *)&out[i] += weights[key] * head_at(&head->values, key, i);
    unpack(job->out, head->out, out, head->width, &(float){1 / lane_sum(sums)});
}

static void forward_heads(const void *context, const hs_cpu_part *part) {
    const attention_job *job = context;
    for (size_t item = part->first; item < part->end; item++) {
        const head_view head = view_head(job, type_of(part), item / job->op.heads, item % job->op.heads);
        // Decoding asks for a little more at every token, so the size goes up in large steps.
        const size_t cells = 2 * HS_ROUND_UP(head.padded_keys + QUERIES, 256) * (head.width + QUERIES);
        cell *room = hs_cpu_grow(part->cpu, &part->worker->scratch, cells * sizeof(cell));
        if (room)
            (job->op.length == 1 && !job->log_sums ? attend_once : attend)(job, &head, room);
    }
}

static void for_heads(hs_device *device, const attention_job *job, size_t heads, hs_cpu_task *task) {
    hs_cpu *cpu = hs_cpu_of(device);
    const size_t items = job->op.sequences * heads, keys = job->op.first_position + job->op.length;
    hs_cpu_for(cpu, items, hs_cpu_parts(cpu, items, keys * (job->op.length + job->op.head_size)), task, job);
}

static attention_job job_of(const hs_device *device, const hs_attention *op, const void *out, const float *log_sums,
                            const void *qkv) {
    const char *keys = (const char *)qkv + (size_t)op->heads * op->head_size * hs_type_size(device->type);
    return (attention_job){*op, (void *)out, (float *)log_sums, qkv, keys, qkv_stride(op)};
}

void KERNEL(attention)(hs_device *device, const hs_attention *op, void *out, float *log_sums, const void *qkv) {
    const attention_job job = job_of(device, op, out, log_sums, qkv);
    for_heads(device, &job, op->heads, forward_heads);
}

void KERNEL(attention_cached)(hs_device *device, const hs_attention *op, void *out, void *cache, const void *qkv) {
    attention_job job = job_of(device, op, out, NULL, qkv);
    const size_t width = (size_t)2 * op->kv_heads * op->head_size;
    char *fresh = (char *)cache + op->first_position * width * hs_type_size(device->type);
    KERNEL(convert)
    (&(hs_cpu_copy){fresh, job.keys, device->type, device->type, op->length, width, width, job.key_stride});
    job.keys = cache;
    job.key_stride = width;
    for_heads(device, &job, op->heads, forward_heads);
}

typedef struct {
    // For a key head.
    cell *keys_across, *keys_down, *values_across;
    float *d_keys, *d_values;
    // For a block of queries.
    cell *queries_transposed, *queries_down, *d_out_transposed, *d_out_down;
    float *d_queries, *log_sums, *expected; // `expected` is the mean of d_weights under the weights
    // For that block and KEYS_TOGETHER keys.
    float *scores, *d_weights;
    cell *weights_across, *d_scores_across, *d_scores_down;
} backward_room;

static bool make_backward_room(backward_room *room, const hs_cpu_part *part, const head_view *head) {
    const size_t all = head->padded_keys * head->width, block = QUERIES * head->width;
    const size_t square = (size_t)KEYS_TOGETHER * QUERIES;
    cell *next = hs_cpu_grow(part->cpu, &part->worker->scratch, 5 * (all + block + square + QUERIES) * sizeof(cell));
    if (!next)
        return false;
    room->keys_across = take(&next, all / IN_CELL);
    room->keys_down = take(&next, all / IN_CELL);
    room->values_across = take(&next, all / IN_CELL);
    room->d_keys = take(&next, all);
    room->d_values = take(&next, all);
    room->queries_transposed = take(&next, block / IN_CELL);
    room->queries_down = take(&next, block / IN_CELL);
    room->d_out_transposed = take(&next, block / IN_CELL);
    room->d_out_down = take(&next, block / IN_CELL);
    room->d_queries = take(&next, block);
    room->log_sums = take(&next, QUERIES);
    room->expected = take(&next, QUERIES);
    room->scores = take(&next, square);
    room->d_weights = take(&next, square);
    room->weights_across = take(&next, square / IN_CELL);
    room->d_scores_across = take(&next, square / IN_CELL);
    room->d_scores_down = take(&next, square / IN_CELL);
    return true;
}

static void soften_backward(backward_room room, size_t keys, float scale) {
    for (size_t query = 0; query < QUERIES; query += LANES) {
        const vector log_sum = *(vector *)&room.log_sums[query], expected = *(vector *)&room.expected[query];
        for (size_t key = 0; key < keys; key += IN_CELL) {
            vector d_score[IN_CELL];
#pragma GCC unroll 2
            for (size_t i = 0; i < IN_CELL; i++) {
                const size_t at = (key + i) * QUERIES + query;
                const vector weight = exponential(*(vector *)&room.scores[at] * scale - log_sum);
                d_score[i] = weight * (*(vector *)&room.d_weights[at] * scale - expected * scale);
                store(CELL_TYPE, room.weights_across, at, LANES, weight);
                store(CELL_TYPE, room.d_scores_across, at, LANES, d_score[i]);
            }
            *(vector_bits *)&room.d_scores_down[key / IN_CELL * QUERIES + query] = cells_down(d_score);
        }
    }
}

static void pack_backward_block(const attention_job *job, const head_view *head, const backward_room *room,
                                size_t first) {
    const head_rows queries = block_of(head->queries, first);
    head_rows d_out = block_of(head->out, first);
    d_out.values = job->d_out;
    pack_transposed(room->queries_transposed, queries, QUERIES, head->width, (cell *)room->d_queries);
    pack_transposed(room->d_out_transposed, d_out, QUERIES, head->width, (cell *)room->d_queries);
    pack_down(room->queries_down, queries, QUERIES, head->width);
    pack_down(room->d_out_down, d_out, QUERIES, head->width);
    for (size_t i = 0; i < QUERIES; i++) {
        const size_t at = d_out.first + i * d_out.stride;
        room->log_sums[i] = i < queries.rows ? job->log_sums[head->first_sum + first + i] : 0;
        room->expected[i] = i < queries.rows ? dot(d_out.type, job->d_out, at, job->out, at, d_out.columns) : 0;
    }
}

static void backward_block(const attention_job *job, const head_view *head, const backward_room *room, size_t first) {
    const head_rows queries = block_of(head->queries, first);
    const size_t width = head->width, across = width / IN_CELL, seen = HS_ROUND_UP(first + queries.rows, TILE_ROWS);
    pack_backward_block(job, head, room, first);
    for (size_t key = 0; key < seen; key += KEYS_TOGETHER) {
        const size_t keys = HS_MIN(KEYS_TOGETHER, seen - key);
        multiply_cells(room->scores, false, (left_factor){room->keys_across + key * across, across, 1},
                       room->queries_transposed, keys, QUERIES, head->depth);
        multiply_cells(room->d_weights, false, (left_factor){room->values_across + key * across, across, 1},
                       room->d_out_transposed, keys, QUERIES, head->depth);
        hide_the_future(room->scores, key, key + keys, first);
        soften_backward(*room, keys, head->scale);
        multiply_cells(room->d_values + key * width, true, (left_factor){room->weights_across, QUERIES / IN_CELL, 1},
                       room->d_out_down, keys, width, QUERIES / IN_CELL);
        multiply_cells(room->d_keys + key * width, true, (left_factor){room->d_scores_across, QUERIES / IN_CELL, 1},
                       room->queries_down, keys, width, QUERIES / IN_CELL);
        multiply_cells(room->d_queries, key > 0, (left_factor){room->d_scores_down, 1, QUERIES},
                       room->keys_down + key * across, QUERIES, width, keys / IN_CELL);
    }
    unpack(job->d_qkv, queries, room->d_queries, width, NULL);
}

// An item is a key head with all its query heads, so that no two threads add to one gradient.
static void backward_heads(const void *context, const hs_cpu_part *part) {
    const attention_job *job = context;
    const hs_attention *op = &job->op;
    const size_t group = op->heads / op->kv_heads;
    char *d_keys = (char *)job->d_qkv + ((const char *)job->keys - (const char *)job->qkv);
    for (size_t item = part->first; item < part->end; item++) {
        const size_t sequence = item / op->kv_heads, first_head = item % op->kv_heads * group;
        const head_view shared = view_head(job, type_of(part), sequence, first_head);
        const size_t rows = HS_ROUND_UP(op->length, TILE_ROWS);
        backward_room room;
        if (!make_backward_room(&room, part, &shared))
            return;
        pack_across(room.keys_across, shared.keys, rows, shared.width);
        pack_down(room.keys_down, shared.keys, rows, shared.width);
        pack_across(room.values_across, shared.values, rows, shared.width);
        memset(room.d_keys, 0, rows * shared.width * sizeof(float));
        memset(room.d_values, 0, rows * shared.width * sizeof(float));
        for (size_t member = 0; member < group; member++) {
            const head_view head = view_head(job, type_of(part), sequence, first_head + member);
            for (size_t first = 0; first < op->length; first += QUERIES)
                backward_block(job, &head, &room, first);
        }
        unpack(d_keys, shared.keys, room.d_keys, shared.width, NULL);
        unpack(d_keys, shared.values, room.d_values, shared.width, NULL);
    }
}

void KERNEL(attention_backward)(hs_device *device, const hs_attention *op, void *d_qkv, const void *d_out,
                                const void *out, const float *log_sums, const void *qkv) {
    attention_job job = job_of(device, op, out, log_sums, qkv);
    job.d_qkv = d_qkv;
    job.d_out = d_out;
    for_heads(device, &job, op->kv_heads, backward_heads);
}
