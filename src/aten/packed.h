/* Weights that a file holds in four bits, and the products that round their rows to int8. */
#ifndef PM_ATEN_PACKED_H
#define PM_ATEN_PACKED_H

#include "aten/aten.h"

/* Each byte holds two neighbouring codes plus 8. */
typedef struct pm_nibbles {
  pm_node *bytes;  /* [rows, at least depth / 2] */
  pm_node *scales; /* [rows, groups] */
  const pm_index *depth;
  bool high_first;
} pm_nibbles;

/* The weights, [rows, depth]. Stored ones become a DEQUANTIZE at once, since unpacking them node by node would take
 * minutes for a language model. */
pm_node *pm_aten_weights_of_nibbles(pm_aten *aten, pm_nibbles nibbles, pm_dtype dtype);
/* Whether such weights were made of the constant's elements, so that they would miss a later write to it. */
bool pm_aten_was_repacked(const pm_aten *aten, const pm_node *constant);

/* As aten.linear, with the rows of `x` rounded to int8. `bias` may be NULL. */
pm_node *pm_aten_int8_linear(pm_node *x, pm_node *weights, pm_node *bias);

#endif
