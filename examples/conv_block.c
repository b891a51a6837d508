/* A convolution, a hardswish and a max pool, with the C library. It prints the same codes on every
 * CPU; only the first line, on standard error, says which kernels ran.
 *
 *   qkern generate -o build/qkern && make -C build/qkern
 *   cc -Ibuild/qkern/include examples/conv_block.c build/qkern/libqkern.a -pthread -o example
 */
#include <stdio.h>
#include <stdlib.h>

#include "qkern.h"

enum { SIDE = 8, INPUTS = 3, OUTPUTS = 20, KERNEL = 3 };

static void check(qkern_status status) {
  if (status == QKERN_OK) return;
  fprintf(stderr, "qkern: %s\n", qkern_last_error());
  exit(1);
}

/* Stands in for a trained model and a camera. */
static uint8_t next_byte(void) {
  static uint32_t state = 1;
  state = state * 1664525u + 1013904223u;
  return (uint8_t)(state >> 24);
}

/* The layer copies all of this, so none of it need outlive the function. */
static qkern_conv *create_layer(void) {
  int8_t weights[OUTPUTS * KERNEL * KERNEL * INPUTS];
  float weight_scales[OUTPUTS], bias[OUTPUTS];
  for (size_t i = 0; i < sizeof weights; i++) weights[i] = (int8_t)(next_byte() - 128);
  for (int c = 0; c < OUTPUTS; c++) {
    weight_scales[c] = (float)(c + 16) / 8192;
    bias[c] = (float)(c - 10) / 8;
  }
  qkern_conv_params params = {
      .in_channels = INPUTS,
      .out_channels = OUTPUTS,
      .groups = 1,
      .kernel_height = KERNEL,
      .kernel_width = KERNEL,
      .stride_height = 1,
      .stride_width = 1,
      .dilation_height = 1,
      .dilation_width = 1,
      .pad_top = 1,
      .pad_bottom = 1,
      .pad_left = 1,
      .pad_right = 1,
      .weights = weights,
      .weight_dtype = QKERN_INT8,
      .weight_scales = weight_scales,
      .bias = bias,
      .bias_dtype = QKERN_FLOAT32,
  };
  qkern_conv *layer;
  check(qkern_conv_create(NULL, &params, &layer));
  return layer;
}

int main(void) {
  static uint8_t image[SIDE * SIDE * INPUTS], sums[SIDE * SIDE * OUTPUTS];
  static uint8_t activations[sizeof sums], maxima[sizeof sums / 4];
  for (size_t i = 0; i < sizeof image; i++) image[i] = next_byte();
  fprintf(stderr, "target: %s\n", qkern_target_name(NULL));

  qkern_conv *layer = create_layer();
  qkern_tensor x = {image, 1, SIDE, SIDE, INPUTS, QKERN_UINT8, 1.0f / 64, 128};
  qkern_tensor convolved = {
      .data = sums, .dtype = QKERN_UINT8, .scale = 1.0f / 16, .zero_point = 128};
  check(qkern_conv_shape(layer, &x, &convolved));
  check(qkern_conv_run(NULL, layer, &x, &convolved));
  qkern_conv_destroy(layer);

  /* An activation is a table, made once for a pair of scales and zero points. */
  uint8_t table[256];
  qkern_tensor activated = convolved;
  activated.data = activations;
  activated.scale = 1.0f / 32;
  activated.zero_point = 12;
  qkern_activation hardswish = {.function = QKERN_HARDSWISH};
  check(qkern_activation_table(&hardswish, &convolved, &activated, table));
  check(qkern_lookup(NULL, &convolved, &activated, table));

  qkern_pool_params window = {
      .kernel_height = 2,
      .kernel_width = 2,
      .stride_height = 2,
      .stride_width = 2,
      .dilation_height = 1,
      .dilation_width = 1,
  };
  qkern_tensor pooled;
  check(qkern_pool_shape(&window, &activated, &pooled));
  pooled.data = maxima;
  check(qkern_max_pool(NULL, &window, &activated, &pooled, NULL));

  for (size_t i = 0; i < sizeof maxima; i++)
    printf("%3d%c", maxima[i], (i + 1) % OUTPUTS ? ' ' : '\n');
  return 0;
}
