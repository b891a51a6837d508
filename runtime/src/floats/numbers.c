#include "floats/numbers.h"

#include "core/tensor.h"

size_t qk_type_size(int32_t type) {
  static const uint8_t sizes[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
  return sizes[type];
}

static double from_bits(uint64_t bits) {
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static double power_of_two(int exponent) { return from_bits((uint64_t)(exponent + 1023) << 52); }

#define INFINITE_BITS 0x7FF0000000000000u
#define NAN_BITS 0x7FF8000000000000u

/* ---- Floats of 16 bits: a sign, an exponent, and `digits` bits after the point ---- */

static int digits_of(int32_t type) { return type == QK_TYPE_FLOAT16 ? 10 : 7; }

static double widen(uint64_t bits, int digits) {
  int top = (1 << (15 - digits)) - 1, exponent = (int)(bits >> digits) & top;
  int fraction = (int)bits & ((1 << digits) - 1);
  double size = exponent == top ? from_bits(fraction ? NAN_BITS : INFINITE_BITS)
                : exponent ? (fraction + (1 << digits)) * power_of_two(exponent - top / 2 - digits)
                           : fraction * power_of_two(1 - top / 2 - digits);
  return bits >> 15 ? -size : size;
}

static uint64_t narrow(double value, int digits) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  int top = (1 << (15 - digits)) - 1, exponent = (int)(bits >> 52 & 0x7FF) - 1023 + top / 2;
  uint64_t sign = bits >> 63 << 15, infinite = (uint64_t)top << digits;
  if (value != value) return infinite | 1u << (digits - 1);
  if (exponent >= top) return sign | infinite;
  if (exponent < 1) exponent = 1;
  /* The leading digit, and any carry of the rounding, add themselves to the exponent. */
  double steps = qk_round((sign ? -value : value) * power_of_two(digits + top / 2 - exponent));
  return sign | (((uint64_t)(exponent - 1) << digits) + (uint64_t)steps);
}

/* ---- Loading and storing ---- */

/* The first loop is the second with a constant stride, which a compiler can vectorise. */
#define EACH(type, statement)                     \
  if (stride == sizeof(type))                     \
    for (ptrdiff_t i = 0; i < n; i++) {           \
      const ptrdiff_t at = i * (int)sizeof(type); \
      statement;                                  \
    }                                             \
  else                                            \
    for (ptrdiff_t i = 0; i < n; i++) {           \
      const ptrdiff_t at = i * stride;            \
      statement;                                  \
    }                                             \
  break

#define LOAD(type, member) \
  EACH(type, type item; memcpy(&item, from + at, sizeof item); chunk->member[i] = item)
#define STORE(type, value) \
  EACH(type, type item = (type)(value); memcpy(to + at, &item, sizeof item))

void qk_load_chunk(qk_chunk *restrict chunk, size_t count, int32_t type, const char *from,
                   ptrdiff_t stride) {
  const ptrdiff_t n = (ptrdiff_t)count;
  switch (type) {
    case QK_TYPE_BOOL: EACH(uint8_t, chunk->whole[i] = from[at] != 0);
    case QK_TYPE_UINT8: LOAD(uint8_t, whole);
    case QK_TYPE_FLOAT16:
    case QK_TYPE_BFLOAT16:
    case QK_TYPE_UINT16: LOAD(uint16_t, whole);
    case QK_TYPE_UINT32: LOAD(uint32_t, whole);
    case QK_TYPE_INT8: LOAD(int8_t, integer);
    case QK_TYPE_INT16: LOAD(int16_t, integer);
    case QK_TYPE_INT32: LOAD(int32_t, integer);
    case QK_TYPE_FLOAT32: LOAD(float, real);
    default: LOAD(uint64_t, whole);
  }
  if (type == QK_TYPE_FLOAT16 || type == QK_TYPE_BFLOAT16)
    for (size_t i = 0; i < count; i++) chunk->real[i] = widen(chunk->whole[i], digits_of(type));
}

static void saturate(qk_chunk *chunk, size_t count, int32_t type) {
  bool is_unsigned = qk_is_unsigned_type(type);
  double limit = power_of_two(8 * (int)qk_type_size(type) - !is_unsigned);
  double low = is_unsigned ? 0 : -limit, high = limit * (1 - 0x1p-53); /* the last double below */
  for (size_t i = 0; i < count; i++) {
    double value = chunk->real[i] == chunk->real[i] ? qk_clamp(chunk->real[i], low, high) : 0;
    chunk->whole[i] = is_unsigned ? (uint64_t)value : (uint64_t)(int64_t)value;
  }
}

/* Straight to float32 if that is wanted, since by way of a double it would round twice. */
static void make_real(qk_chunk *chunk, size_t count, bool is_unsigned, int32_t type) {
  for (size_t i = 0; i < count; i++)
    if (type == QK_TYPE_FLOAT32)
      chunk->real[i] = is_unsigned ? (float)chunk->whole[i] : (float)chunk->integer[i];
    else
      chunk->real[i] = is_unsigned ? (double)chunk->whole[i] : (double)chunk->integer[i];
}

static double one_nan(double value) { return value == value ? value : from_bits(NAN_BITS); }

void qk_store_chunk(qk_chunk *restrict chunk, size_t count, int32_t loaded_type, int32_t type,
                    char *to, ptrdiff_t stride) {
  const ptrdiff_t n = (ptrdiff_t)count;
  bool is_real = qk_is_real_type(loaded_type);
  if (!is_real && qk_is_real_type(type))
    make_real(chunk, count, qk_is_unsigned_type(loaded_type), type);
  if (is_real && !qk_is_real_type(type) && type != QK_TYPE_BOOL) saturate(chunk, count, type);
  switch (type) {
    case QK_TYPE_BOOL: STORE(uint8_t, is_real ? chunk->real[i] != 0 : chunk->whole[i] != 0);
    case QK_TYPE_UINT8:
    case QK_TYPE_INT8: STORE(uint8_t, chunk->whole[i]);
    case QK_TYPE_UINT16:
    case QK_TYPE_INT16: STORE(uint16_t, chunk->whole[i]);
    case QK_TYPE_UINT32:
    case QK_TYPE_INT32: STORE(uint32_t, chunk->whole[i]);
    case QK_TYPE_FLOAT16:
    case QK_TYPE_BFLOAT16: STORE(uint16_t, narrow(chunk->real[i], digits_of(type)));
    case QK_TYPE_FLOAT32: STORE(float, one_nan(chunk->real[i]));
    case QK_TYPE_FLOAT64: STORE(double, one_nan(chunk->real[i]));
    default: STORE(uint64_t, chunk->whole[i]);
  }
}
