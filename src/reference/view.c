/* Views. Every weight passes through here at load, so a view in which each axis moves through the source on its own
 * is copied in tiles. The index map is only ever evaluated, because building on it would add to the graph's pool. */
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "reference/step.h"

enum { TILE = 32 };

/* How far into the source each coordinate of one axis leads, in elements. */
typedef struct axis_walk {
  int64_t extent, stride;
  const int64_t *offsets; /* in place of the stride, where steps are uneven */
} axis_walk;

/* An element's place in the source is `start` plus one offset for each axis. There are at least two axes. */
typedef struct view_walk {
  int64_t start;
  int rank;
  axis_walk axes[PM_MAX_AXES];
} view_walk;

static int64_t offset_at(const axis_walk *axis, int64_t coord) {
  return axis->offsets ? axis->offsets[coord] : coord * axis->stride;
}

static int64_t source_position(const pm_step *step, const int64_t *coords) {
  const pm_tuple *map = &step->node->as.view.coords;
  int64_t position = 0;
  for (int axis = 0; axis < map->rank; axis++) {
    position = position * step->inputs[0].extents[axis] + pm_index_evaluate(map->at[axis], step->symbols, coords);
  }
  return position;
}

/* False if some term mixes axes. Otherwise sets a bit for each axis that some term is not linear in. */
static bool separates(const pm_tuple *map, uint32_t *out_nonlinear) {
  *out_nonlinear = 0;
  for (int item = 0; item < map->rank; item++) {
    for (int t = 0; t < map->at[item]->term_count; t++) {
      const pm_term *term = &map->at[item]->terms[t];
      uint32_t axes = 0;
      for (int f = 0; f < term->factor_count; f++) {
        const pm_atom *factor = term->factors[f];
        if (axes || factor->kind != PM_ATOM_COORD) *out_nonlinear |= factor->axes;
        axes |= factor->axes;
      }
      if (axes & (axes - 1)) return false;
    }
  }
  return true;
}

static axis_walk walk_axis(const pm_step *step, int axis, int64_t start, bool linear) {
  axis_walk walk = {.extent = step->result.extents[axis]};
  int64_t coords[PM_MAX_AXES] = {0};
  coords[axis] = 1;
  walk.stride = source_position(step, coords) - start;
  if (linear) return walk;

  /* A reshape's quotients and remainders often add up to even steps. */
  while (coords[axis] < walk.extent && source_position(step, coords) == start + coords[axis] * walk.stride) {
    coords[axis]++;
  }
  if (coords[axis] == walk.extent) return walk;
  int64_t *offsets = PM_NEW_ARRAY(step->scratch, int64_t, walk.extent);
  for (coords[axis] = 0; coords[axis] < walk.extent; coords[axis]++) {
    offsets[coords[axis]] = source_position(step, coords) - start;
  }
  walk.offsets = offsets;
  return walk;
}

/* Joins the axis to the one before it where the two step as one. */
static void append_axis(view_walk *walk, axis_walk axis) {
  axis_walk *last = walk->rank > 0 ? &walk->axes[walk->rank - 1] : NULL;
  if (last && !last->offsets && !axis.offsets && last->stride == axis.stride * axis.extent) {
    *last = (axis_walk){last->extent * axis.extent, axis.stride};
  } else {
    walk->axes[walk->rank++] = axis;
  }
}

static bool find_walk(const pm_step *step, view_walk *out_walk) {
  uint32_t nonlinear;
  if (!separates(&step->node->as.view.coords, &nonlinear)) return false;
  const int64_t origin[PM_MAX_AXES] = {0};
  view_walk walk = {.start = source_position(step, origin)};
  for (int axis = 0; axis < step->result.rank; axis++) {
    if (step->result.extents[axis] > 1) append_axis(&walk, walk_axis(step, axis, walk.start, !(nonlinear >> axis & 1)));
  }
  for (; walk.rank < 2; walk.rank++) {
    walk.axes[1] = walk.axes[0];
    walk.axes[0] = (axis_walk){.extent = 1, .stride = 1};
  }
  *out_walk = walk;
  return true;
}

static bool is_contiguous(const axis_walk *axis) { return !axis->offsets && axis->stride == 1; }

static bool reads_in_order(const pm_step *step) {
  int64_t coords[PM_MAX_AXES] = {0};
  int64_t expected = source_position(step, coords);
  do {
    if (source_position(step, coords) != expected++) return false;
  } while (pm_coords_advance(coords, step->result.extents, step->result.rank));
  return true;
}

const void *pm_step_view_in_place(const pm_step *step) {
  view_walk walk;
  bool in_order =
      find_walk(step, &walk) ? walk.axes[0].extent == 1 && is_contiguous(&walk.axes[1]) : reads_in_order(step);
  if (!in_order) return NULL;
  const int64_t origin[PM_MAX_AXES] = {0};
  return (const char *)step->inputs[0].data + source_position(step, origin) * (int64_t)pm_dtype_size(step->node->dtype);
}

/* Inlined for each element size, which turns the memcpy into one move. */
static inline void pick(char *to, const char *from, const axis_walk *columns, int64_t first, int64_t end,
                        int64_t size) {
  const axis_walk axis = *columns;
  for (int64_t i = first; i < end; i++) memcpy(to + i * size, from + offset_at(&axis, i) * size, (size_t)size);
}

static void copy_columns(char *to, const char *from, const axis_walk *columns, int64_t first, int64_t end,
                         int64_t size) {
  switch (size) {
    case 1: pick(to, from, columns, first, end, 1); break;
    case 2: pick(to, from, columns, first, end, 2); break;
    case 4: pick(to, from, columns, first, end, 4); break;
    default: pick(to, from, columns, first, end, 8); break;
  }
}

/* `row_pitch` is the distance between the rows of `to`, in elements. */
static void copy_plane(char *to, const char *from, const axis_walk *rows, int64_t row_pitch, const axis_walk *columns,
                       int64_t size) {
  if (is_contiguous(columns)) {
    for (int64_t row = 0; row < rows->extent; row++) {
      memcpy(to + row * row_pitch * size, from + offset_at(rows, row) * size, (size_t)(columns->extent * size));
    }
    return;
  }
  for (int64_t top = 0; top < rows->extent; top += TILE) {
    for (int64_t left = 0; left < columns->extent; left += TILE) {
      int64_t bottom = pm_min(top + TILE, rows->extent), right = pm_min(left + TILE, columns->extent);
      for (int64_t row = top; row < bottom; row++) {
        copy_columns(to + row * row_pitch * size, from + offset_at(rows, row) * size, columns, left, right, size);
      }
    }
  }
}

/* Tiles span the last axis, which is dense in the result, and the one that takes the shortest steps in the source. */
static int choose_row_axis(const view_walk *walk) {
  int best = walk->rank - 2;
  for (int axis = 0; axis < walk->rank - 2; axis++) {
    int64_t stride = llabs(walk->axes[axis].stride);
    if (stride != 0 && stride < llabs(walk->axes[best].stride)) best = axis;
  }
  return best;
}

static void copy_by_walk(const pm_step *step, const view_walk *walk) {
  int row_axis = choose_row_axis(walk), last = walk->rank - 1;
  int64_t size = (int64_t)pm_dtype_size(step->node->dtype);
  int64_t pitches[PM_MAX_AXES] = {0}, planes[PM_MAX_AXES] = {0}, coords[PM_MAX_AXES] = {0};
  for (int axis = last; axis >= 0; axis--) {
    pitches[axis] = axis == last ? 1 : pitches[axis + 1] * walk->axes[axis + 1].extent;
    planes[axis] = axis == row_axis ? 1 : walk->axes[axis].extent;
  }
  do {
    int64_t to = 0, from = walk->start;
    for (int axis = 0; axis < last; axis++) {
      to += coords[axis] * pitches[axis];
      from += offset_at(&walk->axes[axis], coords[axis]);
    }
    copy_plane((char *)step->out + to * size, (const char *)step->inputs[0].data + from * size, &walk->axes[row_axis],
               pitches[row_axis], &walk->axes[last], size);
  } while (pm_coords_advance(coords, planes, last));
}

void pm_step_view(const pm_step *step) {
  view_walk walk;
  if (find_walk(step, &walk)) {
    copy_by_walk(step, &walk);
  } else {
    pm_step_read_at(step, &step->node->as.view.coords);
  }
}
