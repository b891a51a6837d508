/* ---- Channel blocks: what turns each output channel's sum into a result ----
 *
 *   block:  | bias x nr | scale x nr | offset x nr | zero point x nr | weight sum x nr |
 *
 * A fixed-point kernel's block has other arrays. A channel's lane is its place in each. */
#ifndef QK_LAYOUT_CHANNELS_H
#define QK_LAYOUT_CHANNELS_H

/* The weights of one output channel. */
typedef struct qk_filter {
  const int8_t *weights; /* [taps][k] */
  size_t taps, k;
  int32_t zero_point;
} qk_filter;

/* Of (weight - zero point): the sum of the positive ones, and of the negative ones' magnitudes. */
typedef struct qk_magnitudes {
  uint64_t positive, negative;
} qk_magnitudes;

static inline qk_magnitudes qk_magnitudes_of(const qk_filter *filter) {
  const size_t chunk = 128, depth = filter->taps * filter->k; /* 16-bit sums vectorise well */
  qk_magnitudes total = {0, 0};
  for (size_t start = 0; start < depth; start += chunk) {
    size_t end = depth - start < chunk ? depth : start + chunk;
    int16_t sum = 0, positive = 0;
    for (size_t i = start; i < end; i++) {
      int16_t weight = (int16_t)(filter->weights[i] - filter->zero_point);
      sum = (int16_t)(sum + weight);
      positive = (int16_t)(positive + (weight > 0 ? weight : 0));
    }
    total.positive += (uint64_t)positive;
    total.negative += (uint64_t)(positive - sum);
  }
  return total;
}

/* The extremes of the sum of (weight - zero point) * (code - x_zero), over all unsigned codes. */
typedef struct qk_reach {
  double lowest, highest;
} qk_reach;

static inline qk_reach qk_reach_of(double positive, double negative, int32_t x_zero) {
  double below = x_zero, above = 255 - below;
  qk_reach reach = {-(below * positive + above * negative), above * positive + below * negative};
  return reach;
}

/* Whether this scaled sum needs the kernels' careful path, since it might not convert to int32. */
static inline bool qk_is_large(double sum, float scale) { return sum * scale >= 1073741824.0; }

/* A kernel sums (weight - zero point) * (unsigned code - center). */
static inline int32_t qk_center_of(const qk_layout *layout) {
  return layout->traits & (QK_SIGNED_INPUT | QK_FOLDS_SIGNS) ? 128 : 0;
}

static inline size_t qk_channel_block_size(const qk_layout *layout) {
  return 4 * layout->nr *
         (layout->traits & QK_FIXED_POINT ? (size_t)QK_FIXED_ARRAYS : QK_CHANNEL_ARRAYS);
}

/* Where the kernel keeps a block's nth channel. */
static inline size_t qk_lane_of_channel(const qk_layout *layout, size_t n) {
  return layout->traits & QK_SPLITS_EIGHTS ? n / 4 % 2 * (layout->nr / 2) + n / 8 * 4 + n % 4 : n;
}

/* The integers wrap, as the kernels' sums do. */
typedef struct qk_lane_values {
  uint32_t bias;
  float scale, offset;
  int32_t zero_point;  /* of the weights */
  uint32_t weight_sum; /* of (weight - zero point) */
  int32_t x_zero;      /* as an unsigned code */
  int32_t center;
  uint32_t surplus; /* what the kernel's way of multiplying adds to every sum */
} qk_lane_values;

static inline uint32_t qk_corrected_bias(const qk_lane_values *v) {
  return v->bias + (uint32_t)(v->center - v->x_zero) * v->weight_sum - v->surplus;
}

static inline void qk_fill_lane(void *block, size_t nr, size_t lane, const qk_lane_values *v) {
  uint32_t words[QK_CHANNEL_ARRAYS];
  words[QK_CHANNEL_BIAS] = qk_corrected_bias(v);
  memcpy(&words[QK_CHANNEL_SCALE], &v->scale, 4);
  memcpy(&words[QK_CHANNEL_OFFSET], &v->offset, 4);
  words[QK_CHANNEL_ZERO_POINT] = (uint32_t)-v->zero_point;
  words[QK_CHANNEL_WEIGHT_SUM] = 0 - v->weight_sum;
  for (size_t array = 0; array < QK_CHANNEL_ARRAYS; array++)
    memcpy((char *)block + 4 * (array * nr + lane), &words[array], 4);
}

/* The biases lie in the same place in a fixed-point kernel's block. */
static inline void qk_add_to_bias(void *block, size_t nr, size_t lane, uint32_t amount) {
  char *word = (char *)block + 4 * (QK_CHANNEL_BIAS * nr + lane);
  uint32_t bias;
  memcpy(&bias, word, 4);
  bias += amount;
  memcpy(word, &bias, 4);
}

#endif
