/* How a product of one row reads its weights. It waits on memory alone, and processors differ by a quarter in which way
 * serves them best, so a context times each way on its own calls. All give the same bits. */
#ifndef PM_CPU_STREAMING_H
#define PM_CPU_STREAMING_H

#include <stdbool.h>
#include <stdint.h>

enum {
  PM_CPU_STREAMING_WAYS = 3,
  PM_CPU_STREAMING_ROUNDS = 5,
  /* The trial is made again after this many calls, since threads move between cores. */
  PM_CPU_STREAMING_PERIOD = 1024,
};

typedef struct pm_cpu_streaming {
  bool several_streams; /* PM_CPU_STREAMS of them */
  int fetch_ahead;      /* in bytes; 0 leaves fetching to the processor */
} pm_cpu_streaming;

/* It starts as zeros. */
typedef struct pm_cpu_streaming_trial {
  int64_t nanoseconds; /* that such products have taken in this call */
  bool had_more_rows;  /* in some product of this call, whose time is then not comparable */
  int call, way;
  double times[PM_CPU_STREAMING_WAYS][PM_CPU_STREAMING_ROUNDS];
} pm_cpu_streaming_trial;

pm_cpu_streaming pm_cpu_streaming_now(const pm_cpu_streaming_trial *trial);
/* Chooses the way for the next call. Only calls whose products all had one row count. */
void pm_cpu_streaming_end_call(pm_cpu_streaming_trial *trial);

#endif
