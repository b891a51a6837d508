/* The findings as JUnit XML and as JSON. */
#include "board.h"
#include "check_tools.h"

const char *const verdict_names[] = {"passed", "FAILED", "NOT VERIFIED"};

/* `escape` is the format of a character's number. */
static void write_text(FILE *file, const char *text, const char *escape) {
  fputc('"', file);
  for (; *text; text++) {
    bool is_printable = *text >= ' ' && *text <= '~';
    if (is_printable && strchr("\"\\<>&", *text))
      fprintf(file, escape, *text);
    else
      fputc(is_printable ? *text : '?', file);
  }
  fputc('"', file);
}

static void write_seconds(FILE *file, double seconds) {
  unsigned long whole = (unsigned long)seconds;
  fprintf(file, "%lu.%09lu", whole, (unsigned long)((seconds - (double)whole) * 1e9));
}

static void write_test_case(FILE *file, const outcome *o) {
  fprintf(file, "    <testcase classname=\"%s\" name=\"%s\" time=\"", o->target, o->kernel);
  write_seconds(file, o->seconds);
  fputs("\">", file);
  if (o->result != PASSED) {
    fprintf(file, "<%s message=", o->result == FAILED ? "failure" : "error");
    write_text(file, o->message, "&#%d;");
    fputs("/>", file);
  }
  fputs("</testcase>\n", file);
}

void write_junit(FILE *file, const findings *found) {
  fputs("<?xml version=\"1.0\" encoding=\"utf-8\"?>\n<testsuites name=\"qkern_check\">\n", file);
  const outcome *end = found->outcomes + found->outcome_count;
  for (const outcome *first = found->outcomes, *last; first < end; first = last) {
    unsigned long counts[3] = {0};
    for (last = first; last < end && last->target == first->target; last++) counts[last->result]++;
    fprintf(file, "  <testsuite name=\"%s\" tests=\"%lu\" failures=\"%lu\" errors=\"%lu\">\n",
            first->target, (unsigned long)(last - first), counts[FAILED], counts[NOT_VERIFIED]);
    for (const outcome *o = first; o < last; o++) write_test_case(file, o);
    fputs("  </testsuite>\n", file);
  }
  fputs("</testsuites>\n", file);
}

void write_json(FILE *file, const findings *found) {
  fprintf(file, "{\n  \"target\": \"%s\",\n  \"threads\": %lu,\n  \"kernels\": [", found->target,
          (unsigned long)found->threads);
  for (size_t i = 0; i < found->outcome_count; i++) {
    const outcome *o = &found->outcomes[i];
    fprintf(file, "%s\n    {\"name\": \"%s\", \"target\": \"%s\", \"cases\": %lu, ", i ? "," : "",
            o->kernel, o->target, o->cases);
    fprintf(file, "\"verdict\": \"%s\", \"failure\": ", verdict_names[o->result]);
    write_text(file, o->message, "\\u%04x");
    fputc('}', file);
  }
  fputs("\n  ],\n  \"layers\": [", file);
  for (size_t i = 0; i < found->timing_count; i++) {
    const timing *t = &found->timings[i];
    fprintf(file, "%s\n    {\"layer\": \"%s\", \"algorithm\": \"%s\", \"kernel\": \"%s\", ",
            i ? "," : "", t->name, t->info.algorithm, t->info.kernel);
    fprintf(file, "\"macs\": %lu, \"seconds\": ", (unsigned long)t->macs);
    write_seconds(file, t->seconds);
    fputc('}', file);
  }
  fputs("\n  ]\n}\n", file);
}
