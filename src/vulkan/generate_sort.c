/* Sorts: runs in shared memory first, and then merges of those. Both go element by element, with no lanes. */
#include "base/checked.h"
#include "vulkan/generate.h"

/* The axes other than the sorted one. */
static pm_tuple line_shape(const pm_kernel *kernel) {
  const pm_tuple *domain = &kernel->parts.items[0].domain;
  pm_tuple lines = {0};
  for (int axis = 0; axis < domain->rank; axis++) {
    if (axis != kernel->anchor->as.sort.axis) pm_tuple_push(&lines, domain->at[axis]);
  }
  return lines;
}

static void write_accessors(pm_vk_writer *writer, const pm_index *lines, const pm_index *length) {
  const pm_kernel *kernel = writer->kernel;
  const pm_part *part = &kernel->parts.items[0];
  int sorted_axis = kernel->anchor->as.sort.axis;
  pm_vk_site site = {.writer = writer};
  pm_tuple shape = line_shape(kernel),
           line = pm_shape_unflatten(&shape, pm_vk_site_parameter(&site, "line", lines, lines));
  const pm_index *place = pm_vk_site_parameter(&site, "place", length, length);
  for (int axis = 0; axis < part->domain.rank; axis++) {
    pm_tuple_push(&site.coords, axis == sorted_axis ? place : line.at[axis - (axis > sorted_axis)]);
  }
  pm_vk_write_reader(&site, "element", kernel->operands[0].expr, (pm_scalar){0});
  if (kernel->operand_count > 1) pm_vk_write_reader(&site, "earlier", kernel->operands[1].expr, (pm_scalar){0});
  pm_vk_write_stores(&site, "store", part->stores.items, part->stores.count);
}

static void generate_runs(pm_vk_writer *writer, const pm_index *lines, const pm_index *length) {
  const pm_index *one = pm_index_constant(writer->pool, 1);
  int64_t block = PM_VK_WORKGROUP;
  while (block < pm_min(length->max, PM_VK_ROW_PIECE)) block *= 2;
  const pm_index *slots = pm_index_constant(writer->pool, block);
  const pm_index *width = pm_index_max(pm_index_min(length, slots), one), *runs = pm_index_ceil_div_by(length, block);
  const pm_index *all_runs = pm_index_mul(lines, runs), *runs_in_a_block = pm_index_div(slots, width);
  pm_vk_set_grid(writer, PM_VK_WORKGROUP,
                 pm_index_div(pm_index_add(all_runs, pm_index_offset(runs_in_a_block, -1)), runs_in_a_block));
  pm_vk_define_number(writer, "BLOCK", block);
  pm_vk_define_size(writer, "WIDTH", width);
  pm_vk_define_size(writer, "RUNS", pm_index_max(runs, one));
  pm_vk_add_template(writer, "sort_runs");
}

static void generate_merge(pm_vk_writer *writer, const pm_index *lines, const pm_index *length) {
  const pm_node *sort = writer->kernel->anchor;
  int64_t run = sort->inputs[1]->as.sort.run, merged_run = sort->as.sort.run ? sort->as.sort.run : INT32_MAX;
  pm_vk_set_grid(writer, PM_VK_WORKGROUP, pm_index_ceil_div_by(pm_index_mul(lines, length), PM_VK_WORKGROUP));
  pm_vk_define_number(writer, "RUN", run);
  pm_vk_define_number(writer, "MERGED", pm_ceil_div(merged_run, run));
  pm_vk_add_template(writer, "sort_merge");
}

void pm_vk_generate_sort(pm_vk_writer *writer) {
  const pm_node *sort = writer->kernel->anchor;
  pm_dtype dtype = sort->inputs[0]->dtype;
  pm_tuple shape = line_shape(writer->kernel);
  const pm_index *lines = pm_shape_elements(writer->pool, &shape), *length = sort->shape.at[sort->as.sort.axis];
  write_accessors(writer, lines, length);
  pm_vk_define_size(writer, "LINES", lines);
  pm_vk_define_size(writer, "LENGTH", length);
  pm_vk_define(writer, "KEY", "%s", pm_vk_has_two_words(dtype) ? "uvec2" : "uint");
  if (dtype == PM_FLOAT64 && !writer->float64_use) writer->float64_use = PM_VK_FLOAT64_BITS;
  pm_vk_define(writer, "ORDERED", "%s", dtype == PM_FLOAT64 ? "f64_ordered" : "");
  pm_vk_define(writer, "DESCENDING", "%s", sort->as.sort.descending ? "true" : "false");
  pm_vk_add_template(writer, "sort_keys");
  (sort->input_count > 1 ? generate_merge : generate_runs)(writer, lines, length);
}
