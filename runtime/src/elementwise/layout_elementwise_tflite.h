/* ---- The constants of TFLite's ADD, SUB and MUL ----
 *
 * `traits` are the kernel's. No sum here is large enough to fail qk_encode_fixed_point. */
#ifndef QK_LAYOUT_ELEMENTWISE_TFLITE_H
#define QK_LAYOUT_ELEMENTWISE_TFLITE_H

#define QK_SET_RESULT(args, e)                                              \
  (QK_SET_CLAMP(args, e), (args)->negatives = (e)->min < (e)->y.zero_point, \
   (args)->zero_point[0] = (args)->zero_point[1] =                          \
       (int16_t)qk_unsigned_code(e, (e)->y.zero_point))

/* For sums of at most `reach` in magnitude, once `bias` is added. Returns whether it needs care. */
static inline bool qk_encode_scaling(qk_fixed_point m, uint32_t traits, int32_t reach, int32_t bias,
                                     uint32_t *block) {
  qk_encode_fixed_point(m, traits, -reach, reach, block);
  block[QK_FIXED_BIAS] += (uint32_t)bias;
  return qk_needs_care(m, traits);
}

/* Both operands are first brought to this scale, over 2^20. */
static inline double qk_common_scale(const qk_elementwise *e) {
  return 2.0 * (e->b.scale > e->a.scale ? e->b.scale : e->a.scale);
}

static inline bool qk_fill_add_tflite(const qk_elementwise *e, uint32_t traits,
                                      struct qk_add_tflite_args *args) {
  bool swap = e->b.scale > e->a.scale;
  qk_quantization coarse = swap ? e->b : e->a, fine = swap ? e->a : e->b;
  double common = qk_common_scale(e), to_y = common / (0x1p20 * e->y.scale);
  if (!(fine.scale > 0 && to_y >= 0 && to_y < 1)) return false;
  QK_SET_RESULT(args, e);
  /* Flipping every bit negates a number and takes 1 from it, or takes a code from 255. */
  uint8_t invert = e->subtracts && swap ? 0xFF : 0;
  args->swap = swap;
  args->coarse_flip = qk_four_times(qk_unsigned_code(e, 0) ^ invert);
  args->negate = e->subtracts && !swap ? -1 : 0;
  int32_t fine_bias = -(qk_unsigned_code(e, fine.zero_point) << 20), reach = 255 << 20;
  int32_t sum_bias = -((qk_unsigned_code(e, coarse.zero_point) ^ invert) << 19) - args->negate;
  qk_fixed_point to_common = qk_fixed_point_of(fine.scale / common);
  args->careful = qk_encode_scaling(to_common, traits, reach, fine_bias, args->fine);
  args->careful |= qk_encode_scaling(qk_fixed_point_of(to_y), traits, reach, sum_bias, args->sum);
  return true;
}

static inline bool qk_fill_mul_tflite(const qk_elementwise *e, uint32_t traits,
                                      struct qk_mul_tflite_args *args) {
  double real = (double)e->a.scale * e->b.scale / e->y.scale;
  if (!(real > 0)) return false;
  QK_SET_RESULT(args, e), QK_SET_ZERO_POINTS(args, e);
  args->careful =
      qk_encode_scaling(qk_multiplier_to_codes(real), traits, 255 * 255, 0, args->product);
  return true;
}

#endif
