#include "conv/dynamic.h"

static bool is_denormal(double value) { return value != 0 && value > -FLT_MIN && value < FLT_MIN; }

qk_dynamic_layer qk_survey_layer(const qkern_conv *conv, qkern_bounds bounds) {
  qk_dynamic_layer layer = {conv, bounds, FLT_MAX, 0,
                            is_denormal(bounds.min) || is_denormal(bounds.max)};
  for (const qk_channel *c = conv->channels; c < conv->channels + conv->params.out_channels; c++) {
    if (c->scale < layer.least_scale) layer.least_scale = c->scale;
    if (c->scale > layer.greatest_scale) layer.greatest_scale = c->scale;
    layer.has_denormals |= is_denormal(c->scale) || is_denormal(c->bias);
  }
  return layer;
}

/* ARMv7 NEON takes denormals for zero, and CPUs differ in the NaN that 0 * infinity gives. Neither
 * can arise here: even if the bias cancels such a product, what is left is zero or normal. */
static bool kernels_agree(const qk_dynamic_layer *layer, float scale) {
  return !layer->has_denormals && layer->least_scale * scale >= 0x1p-100f &&
         layer->greatest_scale * scale <= FLT_MAX;
}

/* Turns int32 sums into floats where they lie. */
static void finish_in_c(const qk_dynamic_plan *p, qk_row_quantization q, char *at) {
  const qkern_conv *conv = p->layer.conv;
  const qk_channel *end = conv->channels + conv->params.out_channels;
  for (size_t row = 0; row < p->rows; row++)
    for (const qk_channel *c = conv->channels; c < end; c++, at += 4) {
      uint32_t sum;
      memcpy(&sum, at, 4);
      sum -= (uint32_t)q.zero_points[row] * (uint32_t)c->weight_sum;
      float product = sum ? (float)(int32_t)sum * (c->scale * q.scales[row]) : 0;
      float value = (float)qk_clamp(product + (float)c->bias, p->layer.bounds.min + 0.0f,
                                    p->layer.bounds.max + 0.0f);
      memcpy(at, &value, 4);
    }
}

void qk_repeat_first_row(const qk_dynamic_plan *p, const qk_run *run) {
  qk_row_quantization q = qk_rows_in(p, run);
  for (size_t row = 1; row < p->rows; row++)
    q.scales[row] = q.scales[0], q.zero_points[row] = q.zero_points[0];
}

qkern_status qk_run_dynamic_product(const qk_dynamic_plan *p, const qk_run *run,
                                    const void *codes) {
  qk_row_quantization q = qk_rows_in(p, run);
  memset(q.scales + p->rows, 0, 4 * p->spare_rows);
  memset(q.zero_points + p->rows, 0, 4 * p->spare_rows);
  bool agree = true;
  for (size_t row = 0; row < p->rows; row++) agree &= kernels_agree(&p->layer, q.scales[row]);
  qk_run product = {run->context, run->y, codes, &q, .scratch = run->scratch};
  QK_TRY(qk_run_plan(agree ? p->floats : p->sums, &product));
  if (!agree) finish_in_c(p, q, run->y);
  return QKERN_OK;
}

static size_t tallest_tile(const qk_plan *plan) {
  size_t rows = plan->kernel ? plan->kernel->mr : 0;
  for (const qk_plan *part = plan->parts; part; part = part->next_part)
    rows = qk_max(rows, tallest_tile(part));
  return rows;
}

qkern_status qk_plan_dynamic_product(const qkern_context *context, const qk_operands *o,
                                     const qk_dynamic_layer *layer, const int8_t *weights,
                                     qk_dynamic_plan *p) {
  p->layer = *layer;
  p->rows = qk_elements(o->x) / o->x->channels;
  qkern_tensor codes = qk_codes_like(o->x);
  qk_job job = qk_dense_job(layer->conv, &codes, o->y);
  job.bounds = layer->bounds;
  job.is_dynamic = true;
  if (weights) job.weights = weights;
  QK_TRY(qk_adopt(&p->head, &p->floats, qk_plan_job(context, &job, &p->floats)));
  p->head.kernel = p->floats->kernel, p->head.algorithm = p->floats->algorithm;
  job.y.dtype = QKERN_INT32;
  job.is_last_resort = true;
  QK_TRY(qk_adopt_alternative(&p->head, &p->sums, qk_plan_job(context, &job, &p->sums)));
  p->spare_rows = tallest_tile(p->floats);
  p->scales_at = qk_reserve(&p->head.scratch_size, qk_mul(p->rows + p->spare_rows, 4));
  p->zero_points_at = qk_reserve(&p->head.scratch_size, qk_mul(p->rows + p->spare_rows, 4));
  return QKERN_OK;
}

/* ---- For an input that an earlier step has quantized ---- */

static qkern_status run_on_codes(const void *plan, const qk_run *run) {
  const float *chosen = run->other;
  qk_row_quantization q = qk_rows_in(plan, run);
  q.scales[0] = chosen[0], q.zero_points[0] = (int32_t)chosen[1];
  qk_repeat_first_row(plan, run);
  return qk_run_dynamic_product(plan, run, run->x);
}

qkern_status qk_plan_dynamic_codes(const qkern_context *context, const qk_operands *o,
                                   qk_plan **plan) {
  const qk_layer_step *step = o->params;
  if (!qk_elements(o->x)) return QKERN_OK;
  qk_dynamic_plan *p = qk_new_plan(sizeof *p, plan);
  if (!p) return qk_no_memory();
  p->head.run = run_on_codes;
  qk_dynamic_layer layer = qk_survey_layer(step->layer, step->bounds);
  return qk_plan_dynamic_product(context, o, &layer, step->weights, p);
}
