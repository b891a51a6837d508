#include "conv/conv.h"
#include "graph/program.h"

qkern_status qk_layer_create(const qkern_context *context, const qkern_conv_params *params,
                             qkern_conv **layer) {
  QK_IN_DEFAULT_FLOAT_MODE(qk_layer_create(context, params, layer));
  return qk_conv_create_without_weights(context, params, layer);
}

void qk_layer_destroy(qkern_conv *layer) { qkern_conv_destroy(layer); }
