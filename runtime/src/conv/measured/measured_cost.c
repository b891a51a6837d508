/* Chooses between the measured GEMM and the panel GEMM, whose speed does not depend on the codes.
 *
 * The numbers are cycles, fitted to some hundreds of layers of a dozen models. Only speed depends
 * on them. */
#include "conv/measured/measured.h"

enum { LEAST_SAMPLES = 4, MOST_SAMPLES = 64, MACS_FOR_A_SAMPLE = 400000, QUADS = QK_UNIT / 4 };

typedef struct {
  float load;     /* the share of a chain's limit that a unit takes, as a mean over lanes */
  float outliers; /* the share of quads that need a repair */
} sample;

static bool is_quicker(const qk_job *job, sample s) {
  qk_runs runs = qk_runs_of(job->conv);
  size_t line = qk_job_is_dense(job) ? qk_job_pixels(job) : job->y.width;
  float units = (float)(runs.taps * qk_divide_up(runs.k, QK_UNIT));
  float blocks = (float)qk_divide_up(job->y.channels, QK_MEASURED_COLUMNS);
  float multiplying = blocks * (52 + units * (37 + 20 * s.load + 190 * s.outliers));
  float measuring = 84 + units * (36 + 113 * s.load + 524 * s.outliers);
  float own = (float)qk_round_up(line, QK_MEASURED_ROWS / 2) * multiplying +
              (float)qk_round_up(line, QK_MEASURED_ROWS) * measuring;
  float written = (float)qk_max(job->y.channels, QK_MEASURED_COLUMNS) / QK_MEASURED_COLUMNS;
  float columns = (float)qk_max(job->y.channels, 4) / QK_MEASURED_COLUMNS;
  float panel = 112 + 8 * units + 76 * written + 56 * columns * (float)job->conv->depth / QK_UNIT;
  return own <
         (float)(line < 7 ? line : qk_round_up(line, 8)) * panel; /* or a GEMM, for few rows */
}

bool qk_measuring_pays(const qk_job *job) { return is_quicker(job, (sample){0.2f, 0.002f}); }

/* It looks at a few units from all over the input. */
bool qk_measuring_suits(const qk_job *job, const qk_measured_weights *w, const qk_run *run) {
  size_t places = qk_elements(&job->x) / QK_UNIT, step = places / 8 * 5 | 1, place = 0;
  size_t wanted =
      (size_t)qk_clamp(qk_job_macs(job) / MACS_FOR_A_SAMPLE, LEAST_SAMPLES, MOST_SAMPLES);
  size_t samples = qk_min(wanted, places), outliers = 0, total = 0;
  uint8_t flip = qk_flip(job->x.dtype);
  for (size_t n = 0; n < samples; n++, place += place + step < places ? step : step - places) {
    const uint8_t *codes = qk_at(run->x, place * QK_UNIT);
    size_t row = job->y.dtype == QKERN_FLOAT32 ? place * QK_UNIT / job->x.channels : 0;
    uint8_t center = (uint8_t)qk_center_of_row(job, run, row), distances[QK_UNIT];
    for (size_t i = 0; i < QK_UNIT; i++) {
      uint8_t code = codes[i] ^ flip;
      distances[i] = (uint8_t)(code > center ? code - center : center - code);
    }
    for (const uint8_t *d = distances; d < distances + QK_UNIT; d += 4) {
      size_t low = (size_t)d[0] + d[1], high = (size_t)d[2] + d[3];
      size_t is_outlier = qk_max(low, high) > QK_PAIR_OF_CODES;
      outliers += is_outlier, total += (low + high) * (1 - is_outlier);
    }
  }
  return samples &&
         is_quicker(job, (sample){(float)total / (float)(2 * samples * qk_chain_limit(w)),
                                  (float)outliers / (float)(QUADS * samples)});
}
