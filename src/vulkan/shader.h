/* One kernel's shader while it is written, and what its dispatch needs. A generator defines macros and accessors, and
 * names the templates of kernels/ that use them. */
#ifndef PM_VULKAN_SHADER_H
#define PM_VULKAN_SHADER_H

#include "base/table.h"
#include "plan/expr.h"
#include "vulkan/pipeline.h"
#include "vulkan/reach.h"

/* Some of a constant's elements. The node's own, in row-major order, come in runs of `run`. Each is padded with zeros
 * to `run_pitch`, and every `row_runs` of them to `row_pitch`. */
typedef struct pm_vk_piece {
  const pm_node *node;
  int64_t first_element, run, run_pitch, row_runs, row_pitch;
  /* If set, the node is first given this shape and then permuted. Only packing builds those views, since a model's
   * graph would otherwise grow each time that a kernel is generated. */
  const pm_tuple *shape;
  int order[PM_MAX_AXES];
} pm_vk_piece;

typedef PM_LIST(pm_vk_piece) pm_vk_piece_list;

/* A value that the shader touches. */
typedef struct pm_vk_operand {
  pm_value *value;
  bool written, atomic;
  unsigned widths;         /* the numbers of words, 1, 2 and 4, that it is accessed in */
  pm_vk_piece_list pieces; /* for weights that the generator packs; they are no value of the segment */
  int binding;             /* none, for a buffer that is reached by address */
  bool windowed;
  int64_t first_byte, end_byte; /* for a window: the kernel touches nothing outside these */
} pm_vk_operand;

enum { PM_VK_NO_BINDING = -1 };
/* A size that the shader can't go past, and that some call could. */
typedef struct pm_vk_ceiling {
  const pm_index *size;
  int64_t most;
  const char *unit; /* for the message */
  const pm_origin *origin;
} pm_vk_ceiling;

typedef PM_LIST(pm_vk_ceiling) pm_vk_ceiling_list;

/* All variants of a kernel have the same operands and checks of indices, in the same order. */
typedef enum pm_vk_variant {
  PM_VK_USUAL,     /* for the example's sizes */
  PM_VK_ADDRESSED, /* with 64-bit offsets, even if those sizes need none */
  PM_VK_TALL,      /* of a product or attention, with the tile for many more rows */
} pm_vk_variant;

typedef struct pm_vk_dispatch {
  pm_vk_shader shader;
  pm_vk_reach reach;
  pm_vk_ceiling_list ceilings;
  const pm_index *groups;
  const pm_index *tall_excess; /* where this is positive, the tall variant suits better; NULL if it never does */
  const pm_index *iterations;  /* about how many an invocation makes of all its loops; NULL if they are few */
  PM_LIST(pm_vk_operand) operands;
  /* Where bindings are scarce, the buffers that are read share one, as do those that are written, and the constants.
   * Push constant 1 + i is then operand i's offset in its binding, in units of 16 bytes. So it is in a kernel with
   * windows, where it is negative past the first. */
  bool shares_bindings;
  int sizes_binding, fault_binding;
  int scratch_binding;
  int64_t scratch_bytes; /* see bindings.h */
  int addresses_binding; /* of a table with each operand's address */
  pm_node_list bounds;   /* a fault in bounds[i] records push constant 0 plus i */
} pm_vk_dispatch;

/* Each builds on the one before it. From arithmetic on, the device must have the type. */
typedef enum pm_vk_float64_use {
  PM_VK_FLOAT64_UNUSED,
  PM_VK_FLOAT64_BITS,
  PM_VK_FLOAT64_ARITHMETIC,
  PM_VK_FLOAT64_FUNCTIONS,
} pm_vk_float64_use;

typedef struct pm_vk_writer {
  pm_arena *arena;
  const pm_vk_limits *limits;
  const pm_kernel *kernel;
  bool half_precision;
  pm_vk_variant variant;
  pm_index_pool *pool;
  pm_expr_pool exprs;
  pm_vk_dispatch dispatch;
  pm_text defines, accessors;
  pm_string_list templates; /* their names */
  PM_LIST(int) symbols;     /* the shader's size s<i> is the graph's symbol symbols[i] */
  bool uses_int64, uses_functions, uses_matrices, uses_integer_dots;
  pm_vk_float64_use float64_use;
} pm_vk_writer;

pm_vk_writer *pm_vk_writer_create(pm_arena *arena, const pm_vk_limits *limits, const pm_kernel *kernel,
                                  bool half_precision);

static inline bool pm_vk_is_wide(const pm_vk_writer *writer) { return writer->dispatch.reach == PM_VK_BY_ADDRESS; }
static inline int64_t pm_vk_window_bytes(const pm_vk_limits *limits) {
  return limits->buffer_range - limits->buffer_range % limits->buffer_alignment;
}

void pm_vk_define(pm_vk_writer *writer, const char *name, const char *format, ...) PM_PRINTF(3, 4);
void pm_vk_define_number(pm_vk_writer *writer, const char *name, int64_t number);
/* A size is an int in every kernel. A count is an INDEX, which has 64 bits in a kernel that reaches by address. */
void pm_vk_define_size(pm_vk_writer *writer, const char *name, const pm_index *size);
void pm_vk_define_count(pm_vk_writer *writer, const char *name, const pm_index *count);
/* Defines TURNS, and UNROLL_STEPS to suit it. */
void pm_vk_define_turns(pm_vk_writer *writer, const pm_index *turns);
/* Adds team.glsl. */
void pm_vk_use_teams(pm_vk_writer *writer, int team, int stride);
/* Adds matrices.glsl. */
void pm_vk_use_matrices(pm_vk_writer *writer);
void pm_vk_add_template(pm_vk_writer *writer, const char *name);
/* Defines WORKGROUP and GROUPS. More groups than that may run. */
void pm_vk_set_grid(pm_vk_writer *writer, int workgroup_size, const pm_index *groups);
/* The value's place among the operands. It is added if it is new. */
int pm_vk_operand_number(pm_vk_writer *writer, pm_value *value, bool written);

/* The most operands that a kernel with shared bindings can have. */
int pm_vk_most_shared_operands(const pm_vk_limits *limits);
/* Assigns the bindings and joins the source, unless `sources` has it from an earlier writer with the same arena. */
pm_vk_dispatch pm_vk_writer_finish(pm_vk_writer *writer, pm_table *sources);

#endif
