/* Times the layers of `qkern bench`. */
#include "board.h"
#include "check_tools.h"

typedef struct {
  const char *name;
  size_t inputs, outputs, height, width, kernel, stride, groups;
} shape;

static const shape shapes[] = {
#include "layers.inc"
};

enum { MOST_RUNS = 1000 }; /* in case the clock stands still */
static const double SECONDS_A_LAYER = 0.1;

static uint32_t next_random(uint32_t *state) { return *state = *state * 1664525 + 1013904223; }

/* Bell-shaped, as trained weights are. Some algorithms are slower with many large ones. */
static int8_t random_weight(uint32_t *state) {
  int sum = 0;
  for (int i = 0; i < 4; i++) sum += (int)(next_random(state) >> 26);
  return (int8_t)(sum - 126);
}

static qkern_status make_layer(const qkern_context *context, const shape *s, qkern_conv **conv) {
  size_t count = s->outputs * s->kernel * s->kernel * s->inputs / s->groups, pad = s->kernel / 2;
  int8_t *weights = malloc(count);
  float *scales = malloc(s->outputs * sizeof *scales);
  uint32_t state = 1;
  for (size_t i = 0; weights && i < count; i++) weights[i] = random_weight(&state);
  for (size_t i = 0; scales && i < s->outputs; i++) scales[i] = 0.001f;
  qkern_conv_params params = {.in_channels = s->inputs,
                              .out_channels = s->outputs,
                              .groups = s->groups,
                              .kernel_height = s->kernel,
                              .kernel_width = s->kernel,
                              .stride_height = s->stride,
                              .stride_width = s->stride,
                              .dilation_height = 1,
                              .dilation_width = 1,
                              .pad_top = pad,
                              .pad_bottom = pad,
                              .pad_left = pad,
                              .pad_right = pad,
                              .weights = weights,
                              .weight_scales = scales,
                              .weight_dtype = QKERN_INT8};
  qkern_status status =
      weights && scales ? qkern_conv_create(context, &params, conv) : qk_no_memory();
  free(weights), free(scales);
  return status;
}

static qkern_status time_layer(const qkern_context *context, const shape *s, timing *found) {
  size_t height = qk_divide_up(s->height, s->stride), width = qk_divide_up(s->width, s->stride);
  size_t inputs = s->height * s->width * s->inputs, outputs = height * width * s->outputs;
  qkern_tensor x = {malloc(inputs), 1, s->height, s->width, s->inputs, QKERN_UINT8, 0.02f, 125};
  qkern_tensor y = {malloc(outputs), 1, height, width, s->outputs, QKERN_UINT8, 0.1f, 128};
  uint32_t state = 2;
  for (size_t i = 0; x.data && i < inputs; i++)
    ((uint8_t *)x.data)[i] = (uint8_t)(next_random(&state) >> 24);
  qkern_conv *conv = NULL;
  qkern_status status = x.data && y.data ? make_layer(context, s, &conv) : qk_no_memory();
  if (status == QKERN_OK) status = qkern_conv_prepare(conv, &x, &found->info);
  found->name = s->name;
  found->macs = (double)outputs * (double)(s->kernel * s->kernel * s->inputs / s->groups);
  double start = now(), before = start;
  for (int run = 0; status == QKERN_OK && run < MOST_RUNS && before - start < SECONDS_A_LAYER;
       run++) {
    status = qkern_conv_run(context, conv, &x, &y);
    double after = now();
    if (!run || after - before < found->seconds) found->seconds = after - before;
    before = after;
  }
  qkern_conv_destroy(conv);
  free(x.data), free(y.data);
  return status;
}

bool time_layers(const qkern_context *context, FILE *out, findings *found) {
  static timing timings[sizeof shapes / sizeof *shapes];
  if (now() < 0) return fputs("\nThere is no clock, so nothing is timed.\n", out), true;
  fprintf(out, "\n%-32s  %10s  %8s  kernel, with %lu thread%s\n", "layer", "us", "GMAC/s",
          (unsigned long)found->threads, found->threads > 1 ? "s" : "");
  found->timings = timings;
  for (; found->timing_count < sizeof shapes / sizeof *shapes; found->timing_count++) {
    timing *t = &timings[found->timing_count];
    fflush(out);
    if (time_layer(context, &shapes[found->timing_count], t) != QKERN_OK) return false;
    unsigned long hundredths = t->seconds > 0 ? (unsigned long)(t->macs / t->seconds / 1e7) : 0;
    fprintf(out, "%-32s  %10lu  %5lu.%02lu  %s\n", t->name, microseconds(t->seconds),
            hundredths / 100, hundredths % 100, t->info.kernel);
  }
  return true;
}
