/* The end of an epilogue: a table, and then an add. They are the kernels of qkern_lookup and
 * qkern_add, run on each task's results while those are in cache, so fusing changes no byte. */
#include "conv/conv.h"
#include "elementwise/map.h"

static qkern_tensor one_code(qkern_tensor t, void *data) {
  t.data = data, t.batch = t.height = t.width = t.channels = 1;
  return t;
}

qkern_status qk_fuse(const qkern_context *context, const qk_operands *o, qk_conv_plan *p) {
  const qk_layer_step *step = o->params;
  if (p->otherwise) QK_TRY(qk_fuse(context, o, (qk_conv_plan *)p->otherwise));
  qkern_tensor y = one_code(*o->y, p), addend = one_code(step->addend, p);
  qk_operands looking = {&y, &y, NULL, step->table};
  if (step->table)
    QK_TRY(qk_adopt(&p->head, &p->table, qk_plan_lookup(context, &looking, &p->table)));
  if (!o->other) return QKERN_OK;
  qkern_tensor other = one_code(*o->other, p), sum = one_code(step->sum, p);
  qk_binary_step adding = {step->sum_bounds,
                           0}; /* its bounds come first, as qk_plan_add's params */
  qk_planner *planner =
      p->job.conv->params.flags & QKERN_TFLITE_ROUNDING ? qk_plan_add_tflite : qk_plan_add;
  p->other_pixel = qk_elements(o->other) > o->other->channels ? o->other->channels : 0;
  return qk_adopt(&p->head, &p->add,
                  planner(context, &(qk_operands){&sum, &addend, &other, &adding}, &p->add));
}

void qk_finish(const qk_conv_plan *p, const qk_run *run, qk_block b, size_t channel,
               size_t channels) {
  if (!p->table && !p->add) return;
  const qk_job *job = &p->job;
  size_t together = b.columns == job->y.width ? b.rows : 1; /* rows with no gap between them */
  qk_rows_in_place r = {NULL, NULL, together * b.columns, channels, job->y_pixel, p->other_pixel};
  if (channels == r.y_stride && (!p->add || channels == r.other_stride))
    r.size *= r.rows, r.rows = 1;
  for (size_t image = b.image; image < b.image + b.images; image++)
    for (size_t row = b.row; row < b.row + b.rows; row += together) {
      size_t pixel = (image * job->y.height + row) * job->y.width + b.column;
      r.y = qk_at(run->y, pixel * r.y_stride + channel);
      if (p->table) qk_map_in_place(p->table, r);
      if (!p->add) continue;
      r.other = qk_at(run->other, pixel * r.other_stride + channel);
      qk_map_in_place(p->add, r);
    }
}
