#include "cpu/streaming.h"

#include "base/median.h"
#include "cpu/isa.h"

enum { TRIAL_CALLS = PM_CPU_STREAMING_WAYS * PM_CPU_STREAMING_ROUNDS };

static const pm_cpu_streaming WAYS[PM_CPU_STREAMING_WAYS] = {
    {true, PM_CPU_STREAM_AHEAD / PM_CPU_STREAMS}, {false, 0}, {false, PM_CPU_STREAM_AHEAD}};

pm_cpu_streaming pm_cpu_streaming_now(const pm_cpu_streaming_trial *trial) { return WAYS[trial->way]; }

/* By the median, since any call may be interrupted. */
static int fastest_way(pm_cpu_streaming_trial *trial) {
  int fastest = 0;
  double medians[PM_CPU_STREAMING_WAYS];
  for (int way = 0; way < PM_CPU_STREAMING_WAYS; way++) {
    medians[way] = pm_sort_for_median(trial->times[way], PM_CPU_STREAMING_ROUNDS);
    if (medians[way] < medians[fastest]) fastest = way;
  }
  return fastest;
}

void pm_cpu_streaming_end_call(pm_cpu_streaming_trial *trial) {
  int64_t nanoseconds = trial->had_more_rows ? 0 : trial->nanoseconds;
  trial->nanoseconds = 0;
  trial->had_more_rows = false;
  if (!nanoseconds) return;
  if (trial->call < TRIAL_CALLS) trial->times[trial->way][trial->call / PM_CPU_STREAMING_WAYS] = (double)nanoseconds;
  trial->call = (trial->call + 1) % PM_CPU_STREAMING_PERIOD;
  if (trial->call < TRIAL_CALLS) trial->way = trial->call % PM_CPU_STREAMING_WAYS;
  if (trial->call == TRIAL_CALLS) trial->way = fastest_way(trial);
}
