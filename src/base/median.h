#ifndef PM_BASE_MEDIAN_H
#define PM_BASE_MEDIAN_H

/* Sorts a few numbers, of which there is at least one, and returns the middle one. */
static inline double pm_sort_for_median(double *numbers, int count) {
  for (int i = 1; i < count; i++) {
    double number = numbers[i];
    int place = i;
    for (; place > 0 && numbers[place - 1] > number; place--) numbers[place] = numbers[place - 1];
    numbers[place] = number;
  }
  return numbers[count / 2];
}

#endif
