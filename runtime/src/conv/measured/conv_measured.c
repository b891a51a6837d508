/* A convolution as a measured GEMM, for inputs whose codes mostly lie close to their zero point. */
#include "conv/measured/measured.h"

enum {
  ROWS = QK_MEASURED_ROWS,
  MOST_TILES = 64,
  TILE_BYTES_IN_CACHE = 128 << 10, /* these two share the second cache */
  WEIGHT_BYTES_IN_CACHE = 128 << 10,
  MOST_UNITS = 1 << 10, /* so that a tile stays a small scratch */
};

typedef struct {
  qk_conv_plan base;
  qk_reader reader;
  const qk_measured_weights *weights;
  const qk_kernel *measure, *short_kernel; /* short: for half a tile of rows */
  size_t batch_bytes;  /* tiles are measured until they fill these, and then share the weights */
  size_t chunk_blocks; /* of weights, which each of those tiles takes in turn */
  qk_split split;
  size_t part_blocks;
  size_t sums_at, outliers_at, tiles_at;
} measured_plan;

static uint32_t twice(uint32_t word) { return (word & 0xFFFF) * 0x00010001u; }

/* Returns how many it has taken. */
static size_t measure_tiles(const measured_plan *g, qk_cursor *cursor, qk_measured_tile *tiles,
                            void *scratch) {
  const qk_job *job = &g->base.job;
  struct qk_measure_args args = {.taps = g->reader.runs.taps,
                                 .k = qk_max(g->reader.runs.k, QK_UNIT),
                                 .outliers = qk_at(scratch, g->outliers_at),
                                 .flip = 0x01010101u * (qk_flip(job->x.dtype) ^ 0x80),
                                 .pair_limit = twice(QK_PAIR_OF_CODES),
                                 .chain_limit = twice(qk_chain_limit(g->weights)),
                                 .factor = twice(0 - g->weights->shift)};
  char *first = qk_at(scratch, g->tiles_at), *next = first;
  qk_measured_tile *tile = tiles;
  for (size_t line; tile < tiles + MOST_TILES && (size_t)(next - first) < g->batch_bytes &&
                    (line = qk_pixels_in_line(cursor));
       tile++) {
    tile->rows = qk_min(ROWS, line);
    tile->first = cursor->block.column + cursor->column;
    tile->output = qk_cursor_output(cursor);
    for (size_t i = 0; i < ROWS && (tile == tiles || job->y.dtype == QKERN_FLOAT32); i++) {
      size_t row = tile->first + qk_min(i, tile->rows - 1);
      args.centers[i] = 0x01010101u * (qk_center_of_row(job, cursor->run, row) ^ 0x80);
    }
    qk_pointers rows = qk_take_pointers(cursor, tile->rows, ROWS, false);
    args.rows = rows.table, args.a_offset = rows.offset;
    /* In a pointwise job, that is where the next tile lies. */
    args.ahead = (uintptr_t)rows.table[ROWS - 1] + rows.offset + job->x.channels - (uintptr_t)next;
    next = qk_measure_tile(g->measure, g->weights, &args, next, tile);
  }
  return (size_t)(tile - tiles);
}

static void run_task(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const measured_plan *g = plan;
  const qk_job *job = &g->base.job;
  const qk_epilogue *epilogue = g->base.epilogue;
  const qk_row_quantization *floats = job->y.dtype == QKERN_FLOAT32 ? run->other : NULL;
  qk_cursor cursor = qk_open_block(&g->reader, run, qk_take_block(&g->split, &task), scratch);
  size_t first = task * g->part_blocks * QK_MEASURED_COLUMNS;
  size_t end = qk_min(job->y.channels, first + g->part_blocks * QK_MEASURED_COLUMNS);
  struct qk_measured_gemm_args args = {.output = &epilogue->output,
                                       .sums = qk_at(scratch, g->sums_at),
                                       .c_stride = job->y_pixel,
                                       .shift = twice(g->weights->shift),
                                       .ones = twice(1)};
  qk_measured_tile tiles[MOST_TILES];
  for (size_t count; (count = measure_tiles(g, &cursor, tiles, scratch));)
    for (size_t column = first; column < end; column += args.n) {
      args.n = qk_min(g->chunk_blocks * QK_MEASURED_COLUMNS, end - column);
      args.weights = g->weights->blocks + column / QK_MEASURED_COLUMNS * g->weights->block_size;
      args.channels = epilogue->blocks + column / QK_MEASURED_COLUMNS * epilogue->block_size;
      for (const qk_measured_tile *tile = tiles; tile < tiles + count; tile++) {
        args.m = tile->rows, args.staged = tile->staged, args.heads = tile->heads;
        args.repairs = tile->repairs, args.repair_count = tile->repair_count;
        args.row_sums = job->conv->has_zero_points ? tile->row_sums : NULL;
        args.row_scales = floats ? floats->scales + tile->first : NULL;
        args.c = tile->output + column * qk_element_size(job->y.dtype);
        qk_call(tile->rows > ROWS / 2 ? g->base.head.kernel : g->short_kernel, &args);
      }
    }
  qk_finish(&g->base, run, cursor.block, first, end - first);
}

static const qk_kernel *kernel_for(const qk_job *job, size_t rows) {
  qk_role role = job->y.dtype == QKERN_FLOAT32 ? QK_MEASURED_GEMM_F32
                 : job->y.dtype == QKERN_INT32 ? QK_MEASURED_GEMM_I32
                                               : QK_ROUNDED(job->conv, QK_MEASURED_GEMM);
  return qk_find_kernel(job->conv->target, &(qk_query){.role = role, .mr = rows});
}

static const qk_kernel *kernel_of(const qk_job *job, const qk_packed *packed) {
  (void)packed;
  return kernel_for(job, ROWS);
}

static qkern_status plan(const qkern_context *context, qk_conv_plan *base) {
  measured_plan *g = (measured_plan *)base;
  qk_job *job = &base->job;
  const qk_measured_weights *w = g->weights = (const qk_measured_weights *)base->packed;
  base->head.kernel = kernel_of(job, base->packed);
  g->short_kernel = kernel_for(job, ROWS / 2);
  g->measure = qk_best_kernel(job->conv->target, QK_MEASURE);
  if (job->y.dtype != QKERN_FLOAT32) qk_set_center(base, qk_unsigned_zero(&job->x));

  size_t columns = base->epilogue->group_blocks, pixels = qk_job_pixels(job);
  double measuring = (double)pixels * (double)(14 + 10 * w->units);
  g->split =
      qk_plan_split(context, base,
                    (qk_work){qk_job_macs(job) / 45 + measuring, measuring,
                              qk_divide_up(pixels, ROWS / 2), columns, columns * w->block_size, 0});
  size_t tiles = qk_min(MOST_TILES, qk_divide_up(TILE_BYTES_IN_CACHE, w->units * ROWS * QK_UNIT));
  size_t scratch_size = 0;
  g->reader = qk_new_reader(job, &g->split, qk_max(tiles, 8) * ROWS, ROWS,
                            job->x.dtype == QKERN_INT8, QK_UNIT, &scratch_size);
  /* Each part of the columns measures the rows again, so there are no more than the workers need.
   */
  g->part_blocks = qk_divide_up(columns, g->split.weight_ways);
  g->split.parts = qk_divide_up(columns, g->part_blocks);
  g->chunk_blocks = qk_even_part(g->part_blocks, WEIGHT_BYTES_IN_CACHE / w->block_size);
  g->batch_bytes = g->chunk_blocks < g->part_blocks ? 2 * TILE_BYTES_IN_CACHE : 1;
  g->sums_at = qk_reserve(&scratch_size, ROWS * QK_MEASURED_COLUMNS * sizeof(int32_t));
  g->outliers_at = qk_reserve(&scratch_size, qk_outliers_size(w));
  size_t all_tiles = qk_divide_up(pixels, ROWS) * qk_largest_tile(w);
  g->tiles_at = qk_reserve(&scratch_size, qk_min(g->batch_bytes, all_tiles) + qk_largest_tile(w));
  qk_plan_tasks(&base->head, run_task, g->split.blocks * g->split.parts, scratch_size);
  return QKERN_OK;
}

static bool fits(const qk_job *job) {
  qk_runs runs = qk_runs_of(job->conv);
  return job->conv->params.groups == 1 &&
         qk_mul(runs.taps, qk_divide_up(runs.k, QK_UNIT)) <= MOST_UNITS;
}

static bool suits(const qk_conv_plan *plan, const qk_run *run) {
  return qk_measuring_suits(&plan->job, ((const measured_plan *)plan)->weights, run);
}

const qk_algorithm qk_measured_algorithm = {"measured",
                                            fits,
                                            qk_measuring_pays,
                                            qk_measured_pack,
                                            kernel_of,
                                            kernel_of,
                                            plan,
                                            sizeof(measured_plan),
                                            suits};
