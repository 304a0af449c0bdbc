/* The resampler, on pure tones. */
#include <math.h>

#include "support.h"
#include "tasks/speech/sound.h"

/* The furthest that a resampled second of a tone lies from that tone times `gain`, away from its ends. */
static double resampling_error(int from, double hertz, double gain) {
  enum { TO = 16000, MARGIN = 2000, PIECE = 777 };
  pm_arena *arena = pm_arena_create(NULL);
  float *tone = PM_NEW_ARRAY(arena, float, from), *result = PM_NEW_ARRAY(arena, float, TO + PIECE);
  for (int i = 0; i < from; i++) tone[i] = (float)sin(2 * M_PI * hertz * i / from + 1);
  pm_sound sound = pm_sound_resample(arena, pm_sound_of_samples(arena, tone, (size_t)from, 1, from), TO);
  int length = 0;
  for (int count = PIECE; count == PIECE; length += count) count = sound.read(sound.state, result + length, PIECE);
  assert_int_equal(length, TO);
  assert_int_equal(sound.read(sound.state, result + length, PIECE), 0);
  double worst = 0;
  for (int i = MARGIN; i < TO - MARGIN; i++) {
    worst = fmax(worst, fabs(result[i] - gain * sin(2 * M_PI * hertz * i / TO + 1)));
  }
  pm_arena_destroy(arena);
  return worst;
}

static void resampling_keeps_the_band_and_lets_nothing_alias(void **state) {
  (void)state;
  static const int rates[] = {1000, 8000, 11025, 15999, 22050, 44100, 44101, 48000, 192000};
  for (int i = 0; i < PM_COUNT_OF(rates); i++) {
    double band = fmin(rates[i], 16000) / 2;
    assert_true(resampling_error(rates[i], 0.03 * band, 1) < 1e-5);
    assert_true(resampling_error(rates[i], 0.91 * band, 1) < 1e-5);
    if (rates[i] < 16000) continue;
    assert_true(resampling_error(rates[i], 8001, 0) < 1e-5);
    assert_true(resampling_error(rates[i], 0.49 * rates[i], 0) < 1e-5);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(resampling_keeps_the_band_and_lets_nothing_alias)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
