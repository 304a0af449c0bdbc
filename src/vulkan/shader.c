#include "vulkan/shader.h"

#include <inttypes.h>

#include "base/checked.h"
#include "vulkan/bindings.h"
#include "vulkan/glsl_index.h"
#include "vulkan/glsl_prune.h"
#include "vulkan/glsl_sources.h"

enum { MAX_UNROLLED_TURNS = 32 };

pm_vk_writer *pm_vk_writer_create(pm_arena *arena, const pm_vk_limits *limits, const pm_kernel *kernel,
                                  bool half_precision) {
  pm_vk_writer *writer = PM_NEW(arena, pm_vk_writer);
  *writer = (pm_vk_writer){.arena = arena, .limits = limits, .kernel = kernel, .half_precision = half_precision};
  writer->pool = kernel->parts.items[0].stores.items[0].value->bytes->pool;
  writer->exprs.arena = writer->defines.arena = writer->accessors.arena = arena;
  return writer;
}

void pm_vk_define(pm_vk_writer *writer, const char *name, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  pm_text_printf(&writer->defines, "#define %s ", name);
  pm_text_vprintf(&writer->defines, format, arguments);
  pm_text_printf(&writer->defines, "\n");
  va_end(arguments);
}

void pm_vk_define_number(pm_vk_writer *writer, const char *name, int64_t number) {
  pm_vk_define(writer, name, "%" PRId64, number);
}

static void add_ceiling(pm_vk_writer *writer, const pm_index *size, int64_t most, const char *unit) {
  if (size->max <= most) return;
  const pm_origin *origin = writer->kernel->parts.items[0].stores.items[0].value->node->origin;
  PM_PUSH(writer->arena, &writer->dispatch.ceilings, ((pm_vk_ceiling){size, most, unit, origin}));
}

static void count_in_32_bits(pm_vk_writer *writer, const pm_index *count) {
  add_ceiling(writer, count, PM_VK_MOST_COUNT, "steps of one 32-bit counter");
}

void pm_vk_define_size(pm_vk_writer *writer, const char *name, const pm_index *size) {
  pm_vk_define(writer, name, "int(%s)", pm_vk_index(&(pm_vk_scope){.writer = writer}, size));
  count_in_32_bits(writer, size);
}

void pm_vk_define_count(pm_vk_writer *writer, const char *name, const pm_index *count) {
  pm_vk_define(writer, name, "%s", pm_vk_index_operand(&(pm_vk_scope){.writer = writer}, count));
}

void pm_vk_define_turns(pm_vk_writer *writer, const pm_index *turns) {
  bool few = pm_index_is_constant(turns) && turns->constant <= MAX_UNROLLED_TURNS;
  writer->dispatch.iterations = pm_index_scale(turns, writer->kernel->reductions.count + 1);
  pm_vk_define_size(writer, "TURNS", turns);
  pm_vk_define(writer, "UNROLL_STEPS", "%s", few ? "UNROLL_FOR_SPEED" : "");
}

void pm_vk_use_teams(pm_vk_writer *writer, int team, int stride) {
  pm_vk_define_number(writer, "TEAM", team);
  pm_vk_define_number(writer, "TEAM_STRIDE", stride);
  pm_vk_add_template(writer, "team");
  writer->dispatch.shader.uses_subgroups |= team > 1 && writer->limits->subgroup_size;
}

void pm_vk_use_matrices(pm_vk_writer *writer) {
  pm_vk_define_number(writer, "MATRIX_M", writer->limits->matrix.m);
  pm_vk_define_number(writer, "MATRIX_N", writer->limits->matrix.n);
  pm_vk_define_number(writer, "MATRIX_K", writer->limits->matrix.k);
  pm_vk_add_template(writer, "matrices");
  writer->uses_matrices = writer->dispatch.shader.uses_subgroups = true;
}

void pm_vk_add_template(pm_vk_writer *writer, const char *name) {
  PM_PUSH(writer->arena, &writer->templates, name);
  writer->dispatch.shader.name = name;
}

void pm_vk_set_grid(pm_vk_writer *writer, int workgroup_size, const pm_index *groups) {
  writer->dispatch.shader.workgroup_size = workgroup_size;
  writer->dispatch.groups = groups;
  pm_vk_define_number(writer, "WORKGROUP", workgroup_size);
  pm_vk_define_size(writer, "GROUPS", groups);
}

/* Such a kernel loads the value in one way only, or scatters into it. A slice then costs one pass, wherever it lies. */
static void use_windows(const pm_vk_writer *writer, pm_vk_operand *operand) {
  const pm_kernel *kernel = writer->kernel;
  const pm_expr *load = operand->written ? kernel->destination : kernel->parts.items[0].stores.items[0].expr;
  operand->windowed = true;
  operand->end_byte = PM_VK_MOST_BYTES;
  if (!load || load->arg_count) return;
  const pm_index *offset = pm_value_offset(load->value, &load->coords);
  int64_t size = (int64_t)pm_dtype_size(load->value->representation.dtype), last = PM_VK_MOST_BYTES / size - 1;
  int64_t first_byte = pm_min(pm_max(offset->min, 0), last) * size;
  operand->first_byte = first_byte - first_byte % writer->limits->buffer_alignment;
  operand->end_byte = (pm_min(pm_max(offset->max, 0), last) + 1) * size;
}

int pm_vk_operand_number(pm_vk_writer *writer, pm_value *value, bool written) {
  for (int i = 0; i < writer->dispatch.operands.count; i++) {
    if (writer->dispatch.operands.items[i].value == value) return i;
  }
  pm_vk_operand operand = {.value = value, .written = written};
  if (writer->dispatch.reach == PM_VK_BY_WINDOW && !value->representation.texture &&
      pm_vk_outgrows_binding(writer->limits, value))
    use_windows(writer, &operand);
  PM_PUSH(writer->arena, &writer->dispatch.operands, operand);
  return writer->dispatch.operands.count - 1;
}

int pm_vk_most_shared_operands(const pm_vk_limits *limits) { return limits->push_constant_bytes / 4 - 1; }

static void add_ceilings(pm_vk_writer *writer) {
  const pm_vk_limits *limits = writer->limits;
  const pm_kernel *kernel = writer->kernel;
  pm_vk_size_list axes = pm_vk_anchor_counts(writer->arena, kernel);
  for (int i = 0; i < axes.count; i++) count_in_32_bits(writer, axes.items[i]);
  if (pm_vk_is_wide(writer)) return;
  for (int i = 0; i < writer->dispatch.operands.count; i++) {
    const pm_vk_operand *operand = &writer->dispatch.operands.items[i];
    if (operand->windowed) {
      add_ceiling(writer, operand->value->bytes, PM_VK_MOST_BYTES, "bytes at 32-bit offsets");
    } else if (!operand->value->representation.texture) {
      add_ceiling(writer, operand->value->bytes, limits->buffer_range, "bytes in one binding");
    }
  }
  pm_vk_size_list counts = pm_vk_kernel_counts(writer->arena, kernel);
  for (int i = 0; i < counts.count; i++) count_in_32_bits(writer, counts.items[i]);
}

static void write_header(pm_text *source, const pm_vk_writer *writer) {
  bool subgroups = writer->dispatch.shader.uses_subgroups;
  pm_text_printf(source, "#version 450\n#extension GL_EXT_control_flow_attributes : require\n");
  if (subgroups) {
    pm_text_printf(source,
                   "#extension GL_KHR_shader_subgroup_basic : require\n"
                   "#extension GL_KHR_shader_subgroup_shuffle : require\n");
  }
  if (writer->uses_matrices) {
    pm_text_printf(source,
                   "#extension GL_KHR_memory_scope_semantics : require\n"
                   "#extension GL_KHR_shader_subgroup_arithmetic : require\n"
                   "#extension GL_KHR_cooperative_matrix : require\n"
                   "#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require\n");
  }
  if (writer->uses_integer_dots) pm_text_printf(source, "#extension GL_EXT_integer_dot_product : require\n");
  if (pm_vk_is_wide(writer)) {
    pm_text_printf(source,
                   "#extension GL_EXT_buffer_reference : require\n"
                   "#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require\n"
                   "#define INDEX int64_t\n#define INDEX4 i64vec4\n");
  } else {
    pm_text_printf(source, "#define INDEX int\n#define INDEX4 ivec4\n");
  }
  pm_text_printf(source, "\n%s#define SUBGROUP %d\n", pm_text_string(&writer->defines),
                 subgroups ? writer->limits->subgroup_size : 0);
  /* Only a subgroup's own numbering says which invocations can shuffle with each other. */
  pm_text_printf(source, "#define THREAD int(%s)\n",
                 subgroups ? "gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID" : "gl_LocalInvocationID.x");
  pm_text_printf(source, "#define GROUP int(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x)\n");
  pm_text_printf(source, "#define UNROLL_FOR_SPEED [[%sunroll]]\n", writer->limits->emulated ? "dont_" : "");
  if (writer->limits->emulated) pm_text_printf(source, "#define EMULATED\n");
  /* An emulator spends most of a second on each matrix product that it compiles. */
  if (writer->limits->emulated && writer->uses_matrices) pm_text_printf(source, "#define unroll dont_unroll\n");
  if (writer->uses_int64) pm_text_printf(source, "#define USES_INT64\n");
  pm_text_printf(source, "layout(local_size_x = WORKGROUP) in;\n\n");
}

static pm_string_list list_libraries(const pm_vk_writer *writer) {
  pm_string_list names = {0};
  PM_PUSH(writer->arena, &names, "numbers");
  if (writer->uses_functions) PM_PUSH(writer->arena, &names, "functions");
  if (writer->uses_int64) PM_PUSH(writer->arena, &names, "int64");
  static const char *const FLOAT64_SOURCES[] = {"float64_bits", "float64", "float64_functions"};
  for (int i = 0; i < PM_COUNT_OF(FLOAT64_SOURCES); i++) {
    if (i < (int)writer->float64_use) PM_PUSH(writer->arena, &names, FLOAT64_SOURCES[i]);
  }
  if (pm_vk_is_wide(writer)) PM_PUSH(writer->arena, &names, "wide");
  if (writer->dispatch.bounds.count) PM_PUSH(writer->arena, &names, "bound");
  return names;
}

/* Adds the library and the kernel's own code to the header. */
static char *complete_source(const pm_vk_writer *writer, pm_text source) {
  pm_text library = {.arena = writer->arena}, own = {.arena = writer->arena};
  pm_string_list names = list_libraries(writer);
  for (int i = 0; i < names.count; i++) pm_text_printf(&library, "\n%s", pm_vk_glsl(names.items[i]));
  pm_text_printf(&own, "%s", pm_text_string(&writer->accessors));
  for (int i = 0; i < writer->templates.count; i++)
    pm_text_printf(&own, "\n%s", pm_vk_glsl(writer->templates.items[i]));
  const char *callers = pm_format(writer->arena, "%s%s", source.data, own.data);
  pm_text_printf(&source, "\n// ---- Library ----\n\n");
  pm_vk_append_called(&source, library.data, callers);
  pm_text_printf(&source, "\n// ---- The kernel ----\n%s", own.data);
  return source.data;
}

/* Most of a model's kernels repeat an earlier layer's, and pruning the library takes longer than all the rest. */
static const char *find_source(const pm_vk_writer *writer, pm_text header, pm_table *sources) {
  pm_text key = {.arena = pm_arena_child(writer->arena)};
  pm_text_append(&key, pm_text_string(&writer->accessors), writer->accessors.length + 1);
  pm_text_append(&key, header.data, header.length + 1);
  pm_string_list names = list_libraries(writer);
  for (int i = 0; i < names.count; i++) pm_text_printf(&key, "%s ", names.items[i]);
  for (int i = 0; i < writer->templates.count; i++) pm_text_printf(&key, "%s ", writer->templates.items[i]);
  void **source = pm_table_slot(sources, key.data, key.length);
  pm_arena_destroy(key.arena);
  if (!*source) *source = complete_source(writer, header);
  return *source;
}

pm_vk_dispatch pm_vk_writer_finish(pm_vk_writer *writer, pm_table *sources) {
  pm_vk_shader *shader = &writer->dispatch.shader;
  if (shader->uses_subgroups && shader->workgroup_size % writer->limits->subgroup_size) shader->uses_subgroups = false;
  pm_vk_assign_bindings(writer);
  add_ceilings(writer);
  pm_text header = {.arena = writer->arena};
  write_header(&header, writer);
  pm_vk_write_declarations(&header, writer);
  shader->source = find_source(writer, header, sources);
  return writer->dispatch;
}
