/* Makes the calls on a tape, and compares what they write with its checksums. */
#define _DEFAULT_SOURCE
#include "board.h"
#include "check_tools.h"
#include "functions.h"
#include "guarded.h"

/* The tags of values. A number's is its size, and TAG_WORD is the size of a pointer. */
enum {
  TAG_WORD = 0,
  TAG_GROUP = 16,
  TAG_TEXT,
  TAG_ARRAY,
  TAG_POINTER,
  TAG_HANDLE,
  TAG_NEW_HANDLE,
  TAG_TARGET
};
enum { MOST_ARRAYS = 96, MOST_HANDLES = 8, LARGEST_STRUCT = 2048 };

typedef struct {
  uint8_t *data;
  size_t size, element_size;
  bool is_written;
  uint32_t checksum;
} array;

typedef struct {
  const uint8_t *tape, *next;
  const qkern_target *target;
  void *handles[MOST_HANDLES];
  array arrays[MOST_ARRAYS]; /* of the call that is being made */
  size_t array_count;
} player;

/* Fields are laid out as the compiler would, so one tape serves every size of pointer. */
typedef struct {
  uint8_t bytes[LARGEST_STRUCT];
  size_t size;
} builder;

uint8_t *decode(const char *base64) {
  static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  uint8_t values[256] = {0}, *bytes = malloc(strlen(base64) + 1), *to = bytes;
  for (uint8_t i = 0; i < 64; i++) values[(uint8_t)digits[i]] = i;
  for (uint32_t bits = 0, count = 0; bytes && *base64; base64++) {
    bits = bits << 6 | values[(uint8_t)*base64], count += 6;
    if (count >= 8) *to++ = (uint8_t)(bits >> (count -= 8));
  }
  return bytes;
}

static uint64_t take(player *p) {
  uint64_t value = 0;
  for (int shift = 0;; shift += 7) {
    value |= (uint64_t)(*p->next & 0x7F) << shift;
    if (*p->next++ < 0x80) return value;
  }
}

static void align(builder *b, size_t tag) {
  typedef struct {
    char before;
    double value;
  } widest;
  size_t alignment = tag == TAG_WORD ? sizeof(void *) : qk_min(tag, offsetof(widest, value));
  while (b->size % alignment) b->bytes[b->size++] = 0;
}

/* The tape has the lowest byte of each element first. */
static void copy_elements(uint8_t *to, const uint8_t *from, size_t size, size_t element_size) {
  for (size_t i = 0; i < size; i++) to[in_memory(i, element_size)] = from[i];
}

static void put_number(builder *b, size_t tag, uint64_t value) {
  size_t size = tag == TAG_WORD ? sizeof(void *) : tag;
  align(b, tag);
  for (size_t i = 0; i < size; i++)
    b->bytes[b->size + in_memory(i, size)] = (uint8_t)(value >> 8 * i);
  b->size += size;
}

static array *new_array(player *p, size_t size, size_t element_size) {
  array *made = &p->arrays[p->array_count++];
  *made = (array){qk_guarded(size, 0, placement == AT_THE_FRONT), size, element_size, false, 0};
  if (made->data) return made;
  fputs("qkern_check: out of memory\n", stderr);
  exit(2);
}

static void *take_array(player *p) {
  size_t element_size = (size_t)take(p), size = (size_t)take(p), source = (size_t)take(p);
  array *made = new_array(p, size, element_size);
  if (source) copy_elements(made->data, p->tape + source - 1, size, element_size);
  if ((made->is_written = take(p))) made->checksum = (uint32_t)take(p);
  return made->data;
}

static void take_value(player *p, builder *b);

static void *take_struct(player *p) {
  builder inner;
  inner.size = 0;
  take_value(p, &inner);
  return memcpy(new_array(p, inner.size, 1)->data, inner.bytes, inner.size);
}

static void take_value(player *p, builder *b) {
  size_t tag = (size_t)take(p), size;
  switch (tag) {
    case TAG_GROUP:
      align(b, tag = (size_t)take(p));
      for (size_t count = (size_t)take(p); count; count--) take_value(p, b);
      align(b, tag);
      break;
    case TAG_TEXT:
      size = (size_t)take(p);
      strncpy((char *)b->bytes + b->size, (const char *)p->tape + take(p), size);
      b->size += size;
      break;
    case TAG_ARRAY: put_number(b, TAG_WORD, (uintptr_t)take_array(p)); break;
    case TAG_POINTER: put_number(b, TAG_WORD, (uintptr_t)take_struct(p)); break;
    case TAG_HANDLE: put_number(b, TAG_WORD, (uintptr_t)p->handles[take(p)]); break;
    case TAG_NEW_HANDLE: put_number(b, TAG_WORD, (uintptr_t)&p->handles[take(p)]); break;
    case TAG_TARGET: put_number(b, TAG_WORD, (uintptr_t)p->target); break;
    default: {
      uint64_t zigzag = take(p);
      put_number(b, tag, zigzag >> 1 ^ (0 - (zigzag & 1)));
    }
  }
}

/* NULL, or what went wrong. */
static const char *make_call(player *p) {
  const qk_named_function *function = qk_function_named((const char *)p->tape + take(p));
  uintptr_t arguments[QK_MOST_ARGUMENTS];
  builder b;
  b.size = 0;
  take_value(p, &b);
  memcpy(arguments, b.bytes, b.size);
  const char *problem = !function                   ? "this build lacks a function that it calls"
                        : function->call(arguments) ? qkern_last_error()
                                                    : NULL;
  while (p->array_count) {
    const array *a = &p->arrays[--p->array_count];
    if (!problem && a->is_written && checksum(a->data, a->size, a->element_size) != a->checksum)
      problem = "its result differs from the reference's";
    qk_release_guarded(a->data);
  }
  return problem;
}

/* Each case runs twice, as a buffer can touch only one of its guards. */
void play(const uint8_t *tape, size_t start, const qkern_target *target, outcome *found) {
  player p = {.tape = tape, .next = tape + start, .target = target};
  const char *problem = NULL;
  pinned_calls = 0;
  for (size_t cases = (size_t)take(&p); cases && !problem; cases--) {
    const uint8_t *first_call = p.next;
    found->cases++;
    for (placement = AT_THE_END; placement <= AT_THE_FRONT && !problem; placement++) {
      p.next = first_call;
      for (size_t calls = (size_t)take(&p); calls && !problem; calls--) problem = make_call(&p);
    }
  }
  placement = UNGUARDED;
  if (problem)
    snprintf(found->message, sizeof found->message, "case %lu: %s", found->cases, problem);
  else if (!pinned_calls)
    snprintf(found->message, sizeof found->message, "no case reached it");
  found->result = *found->message ? FAILED : PASSED;
}
