#include "vulkan/shader.h"

#include <inttypes.h>

#include "vulkan/glsl_index.h"
#include "vulkan/glsl_sources.h"

enum { MAX_UNROLLED_TURNS = 32 };

pm_vk_writer *pm_vk_writer_create(pm_arena *arena, const pm_vk_limits *limits, const pm_kernel *kernel,
                                  bool half_precision) {
  pm_vk_writer *writer = PM_NEW(arena, pm_vk_writer);
  *writer = (pm_vk_writer){.arena = arena, .limits = limits, .kernel = kernel, .half_precision = half_precision};
  writer->pool = kernel->parts.items[0].stores.items[0].value->bytes->pool;
  writer->exprs.arena = writer->defines.arena = writer->accessors.arena = writer->templates.arena = arena;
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

void pm_vk_define_size(pm_vk_writer *writer, const char *name, const pm_index *size) {
  pm_vk_define(writer, name, "%s", pm_vk_index_operand(&(pm_vk_scope){.writer = writer}, size));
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
  pm_text_printf(&writer->templates, "\n%s", pm_vk_glsl(name));
  writer->dispatch.shader.name = name;
}

void pm_vk_set_grid(pm_vk_writer *writer, int workgroup_size, const pm_index *groups) {
  writer->dispatch.shader.workgroup_size = workgroup_size;
  writer->dispatch.groups = groups;
  pm_vk_define_number(writer, "WORKGROUP", workgroup_size);
  pm_vk_define_size(writer, "GROUPS", groups);
}

int pm_vk_operand_number(pm_vk_writer *writer, pm_value *value, bool written) {
  for (int i = 0; i < writer->dispatch.operands.count; i++) {
    if (writer->dispatch.operands.items[i].value == value) return i;
  }
  PM_PUSH(writer->arena, &writer->dispatch.operands, ((pm_vk_operand){.value = value, .written = written}));
  return writer->dispatch.operands.count - 1;
}

int pm_vk_most_shared_operands(const pm_vk_limits *limits) { return limits->push_constant_bytes / 4 - 1; }

typedef PM_LIST(VkDescriptorType) binding_list;

static int add_binding(pm_vk_writer *writer, binding_list *bindings, VkDescriptorType type) {
  PM_PUSH(writer->arena, bindings, type);
  return bindings->count - 1;
}

/* How many resident operands can have bindings of their own, beside the shared ones. They lie in other buffers than the
 * rest, so sharing costs them a copy. */
static int count_spare_bindings(const pm_vk_writer *writer) {
  const pm_vk_dispatch *dispatch = &writer->dispatch;
  unsigned shared = 0;
  for (int i = 0; i < dispatch->operands.count; i++) {
    const pm_vk_operand *operand = &dispatch->operands.items[i];
    if (!operand->value->representation.texture) shared |= 1U << pm_vk_shared_binding(operand->value, operand->written);
  }
  return writer->limits->storage_buffers - __builtin_popcount(shared) - (dispatch->bounds.count > 0);
}

static void assign_bindings(pm_vk_writer *writer) {
  pm_vk_dispatch *dispatch = &writer->dispatch;
  int buffers = dispatch->bounds.count > 0;
  for (int i = 0; i < dispatch->operands.count; i++)
    buffers += !dispatch->operands.items[i].value->representation.texture;
  dispatch->shares_bindings = buffers > writer->limits->storage_buffers;
  binding_list bindings = {0};
  int shared[] = {PM_VK_NO_BINDING, PM_VK_NO_BINDING, PM_VK_NO_BINDING}, spare = count_spare_bindings(writer);
  for (int i = 0; i < dispatch->operands.count; i++) {
    pm_vk_operand *operand = &dispatch->operands.items[i];
    if (operand->value->representation.texture) {
      VkDescriptorType type =
          operand->written ? VK_DESCRIPTOR_TYPE_STORAGE_IMAGE : VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER;
      operand->binding = add_binding(writer, &bindings, type);
      continue;
    }
    if (operand->value->resident && !operand->written && spare-- > 0) {
      operand->binding = add_binding(writer, &bindings, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER);
      continue;
    }
    int *binding = &shared[pm_vk_shared_binding(operand->value, operand->written)];
    if (!dispatch->shares_bindings || *binding == PM_VK_NO_BINDING) {
      *binding = add_binding(writer, &bindings, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER);
    }
    operand->binding = *binding;
  }
  dispatch->sizes_binding = dispatch->fault_binding = PM_VK_NO_BINDING;
  if (writer->symbols.count)
    dispatch->sizes_binding = add_binding(writer, &bindings, VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER);
  if (dispatch->bounds.count)
    dispatch->fault_binding = add_binding(writer, &bindings, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER);
  dispatch->shader.bindings = bindings.items;
  dispatch->shader.binding_count = bindings.count;
  int push_constants = dispatch->shares_bindings ? 1 + dispatch->operands.count : dispatch->bounds.count > 0;
  dispatch->shader.push_constant_bytes = 4 * push_constants;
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
                   "#extension GL_KHR_cooperative_matrix : require\n"
                   "#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require\n");
  }
  pm_text_printf(source, "\n%s#define SUBGROUP %d\n", pm_text_string(&writer->defines),
                 subgroups ? writer->limits->subgroup_size : 0);
  /* Only a subgroup's own numbering says which invocations can shuffle with each other. */
  pm_text_printf(source, "#define THREAD int(%s)\n",
                 subgroups ? "gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID" : "gl_LocalInvocationID.x");
  pm_text_printf(source, "#define GROUP int(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x)\n");
  pm_text_printf(source, "#define UNROLL_FOR_SPEED [[%sunroll]]\n", writer->limits->emulated ? "dont_" : "");
  /* An emulator spends most of a second on each matrix product that it compiles. */
  if (writer->limits->emulated && writer->uses_matrices) pm_text_printf(source, "#define unroll dont_unroll\n");
  if (writer->uses_int64) pm_text_printf(source, "#define USES_INT64\n");
  pm_text_printf(source, "layout(local_size_x = WORKGROUP) in;\n\n");
}

/* Operand 3 is `t3`, if it is a texture. As a buffer it is `t3_1(i)`, `t3_2(i)` and `t3_4(i)`, in that many words. */
static void declare_operand(pm_text *source, const pm_vk_dispatch *dispatch, int number, unsigned *declared_widths) {
  const pm_vk_operand *operand = &dispatch->operands.items[number];
  int binding = operand->binding;
  if (operand->value->representation.texture) {
    const char *format = operand->value->representation.dtype == PM_FLOAT16 ? "rgba16f" : "rgba32f";
    if (operand->written)
      pm_text_printf(source, "layout(binding = %d, %s) uniform writeonly image2D t%d;\n", binding, format, number);
    if (!operand->written) pm_text_printf(source, "layout(binding = %d) uniform sampler2D t%d;\n", binding, number);
    return;
  }
  const char *access = operand->written ? "writeonly" : "readonly";
  if (operand->atomic) access = "coherent";
  for (unsigned width = 1; width <= 4; width *= 2) {
    if (!(operand->widths & width)) continue;
    if (!(declared_widths[binding] & width)) {
      pm_text_printf(source, "layout(binding = %d) %s buffer B%d_%u { %s b%d_%u[]; };\n", binding, access, binding,
                     width, (const char *[]){"uint", "uvec2", "uvec4"}[width / 2], binding, width);
    }
    declared_widths[binding] |= width;
    const char *base = dispatch->shares_bindings ? pm_format(source->arena, "offset%d * %u + ", number, 4 / width) : "";
    pm_text_printf(source, "#define t%d_%u(i) b%d_%u[%s(i)]\n", number, width, binding, width, base);
  }
}

static void declare_sizes(pm_text *source, const pm_vk_writer *writer) {
  pm_text_printf(source, "layout(binding = %d) uniform Sizes {\n", writer->dispatch.sizes_binding);
  for (int symbol = 0; symbol < pm_symbol_count(writer->pool); symbol++) {
    for (int i = 0; i < writer->symbols.count; i++) {
      if (writer->symbols.items[i] == symbol) pm_text_printf(source, "  layout(offset = %d) int s%d;\n", 4 * symbol, i);
    }
  }
  pm_text_printf(source, "};\n");
}

static void write_declarations(pm_text *source, const pm_vk_writer *writer) {
  const pm_vk_dispatch *dispatch = &writer->dispatch;
  if (dispatch->shader.push_constant_bytes) {
    pm_text_printf(source, "layout(push_constant) uniform Places { int first_site");
    for (int i = 0; dispatch->shares_bindings && i < dispatch->operands.count; i++)
      pm_text_printf(source, ", offset%d", i);
    pm_text_printf(source, "; };\n");
  }
  unsigned *declared_widths = PM_NEW_ARRAY(writer->arena, unsigned, dispatch->shader.binding_count);
  for (int i = 0; i < dispatch->operands.count; i++) declare_operand(source, dispatch, i, declared_widths);
  if (writer->symbols.count) declare_sizes(source, writer);
  if (dispatch->bounds.count) {
    pm_text_printf(source, "layout(binding = %d) buffer Fault { uvec2 index; int site; } fault;\n",
                   dispatch->fault_binding);
  }
}

pm_vk_dispatch pm_vk_writer_finish(pm_vk_writer *writer) {
  pm_vk_shader *shader = &writer->dispatch.shader;
  if (shader->uses_subgroups && shader->workgroup_size % writer->limits->subgroup_size) shader->uses_subgroups = false;
  assign_bindings(writer);
  pm_text source = {.arena = writer->arena};
  write_header(&source, writer);
  write_declarations(&source, writer);
  pm_text_printf(&source, "\n%s", pm_vk_glsl("numbers"));
  if (writer->uses_functions) pm_text_printf(&source, "\n%s", pm_vk_glsl("functions"));
  if (writer->uses_int64) pm_text_printf(&source, "\n%s", pm_vk_glsl("int64"));
  static const char *const FLOAT64_SOURCES[] = {"float64_bits", "float64", "float64_functions"};
  for (int i = 0; i < PM_COUNT_OF(FLOAT64_SOURCES); i++) {
    if (i < (int)writer->float64_use) pm_text_printf(&source, "\n%s", pm_vk_glsl(FLOAT64_SOURCES[i]));
  }
  if (writer->dispatch.bounds.count) pm_text_printf(&source, "\n%s", pm_vk_glsl("bound"));
  pm_text_printf(&source, "%s%s", pm_text_string(&writer->accessors), pm_text_string(&writer->templates));
  shader->source = source.data;
  return writer->dispatch;
}
