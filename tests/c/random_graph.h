/* Seeded graphs of primitives. Their floats are whole numbers that fp16 can hold, so every back end must agree exactly
 * in any precision and any order of summation, comparisons and indices included. */
#ifndef PM_TESTS_RANDOM_GRAPH_H
#define PM_TESTS_RANDOM_GRAPH_H

#include "support.h"

typedef struct random_graph {
  uint64_t seed;
  bool inexact;        /* allows attention, whose results are only close */
  char listing[65536]; /* of the graph that was last built */
} random_graph;

/* A case with calls at several sizes. `graph` must outlive it. */
test_case random_graph_case(random_graph *graph);

#endif
