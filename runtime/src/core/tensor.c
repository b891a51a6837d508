#include "core/tensor.h"

qkern_status qk_check_description(const char *name, const qkern_tensor *t) {
  QK_REQUIRE(t, "%s is NULL", name);
  QK_REQUIRE(t->dtype >= QKERN_UINT8 && t->dtype <= QKERN_FLOAT32, "%s has an unknown dtype, %d",
             name, (int)t->dtype);
  size_t longest = qk_max(qk_max(t->batch, t->height), qk_max(t->width, t->channels));
  QK_REQUIRE(qk_max(longest, qk_mul(qk_elements(t), qk_element_size(t->dtype))) <= QK_MAX_SIZE,
             "%s is too large: %zu x %zu x %zu x %zu", name, t->batch, t->height, t->width,
             t->channels);
  if (!qk_is_code(t->dtype)) return QKERN_OK;
  QK_REQUIRE(qk_is_scale(t->scale), "the scale of %s is %g; it must be positive and finite", name,
             (double)t->scale);
  int low = -qk_flip(t->dtype);
  QK_REQUIRE(t->zero_point >= low && t->zero_point <= low + 255,
             "the zero point of %s is %d; it must be from %d to %d", name, (int)t->zero_point, low,
             low + 255);
  return QKERN_OK;
}

qkern_status qk_check_tensor(const char *name, const qkern_tensor *t) {
  QK_TRY(qk_check_description(name, t));
  QK_REQUIRE(t->data || qk_elements(t) == 0, "the data of %s is NULL", name);
  return QKERN_OK;
}

qkern_status qk_check_codes(const char *name, const qkern_tensor *t) {
  QK_TRY(qk_check_tensor(name, t));
  QK_REQUIRE(qk_is_code(t->dtype), "%s must be uint8 or int8", name);
  return QKERN_OK;
}

qkern_status qk_check_shape(const char *name, const qkern_tensor *t, const qkern_tensor *expected) {
  QK_REQUIRE(t->batch == expected->batch && t->height == expected->height &&
                 t->width == expected->width && t->channels == expected->channels,
             "%s is %zu x %zu x %zu x %zu; it must be %zu x %zu x %zu x %zu", name, t->batch,
             t->height, t->width, t->channels, expected->batch, expected->height, expected->width,
             expected->channels);
  return QKERN_OK;
}
