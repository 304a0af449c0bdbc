/* Records a workspace's launches: as one submission, or as several if the call is long. */
#include "base/checked.h"
#include "vulkan/bindings.h"
#include "vulkan/launches.h"
#include "vulkan/work.h"

enum { COMPUTE = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, TRANSFER = VK_PIPELINE_STAGE_TRANSFER_BIT };

typedef struct recorder {
  pm_vk_workspace *workspace;
  const pm_vk_device *device;
  const int64_t *symbols;
  int submission; /* the one being recorded */
  int step;       /* likewise */
  VkCommandBuffer buffer;
} recorder;

static VkAccessFlags accesses_of(VkPipelineStageFlags stages) {
  VkAccessFlags accesses = 0;
  if (stages & VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT) accesses |= VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT;
  if (stages & VK_PIPELINE_STAGE_TRANSFER_BIT) accesses |= VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  if (stages & VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT)
    accesses |= VK_ACCESS_INDIRECT_COMMAND_READ_BIT | VK_ACCESS_UNIFORM_READ_BIT;
  if (stages & VK_PIPELINE_STAGE_HOST_BIT) accesses |= VK_ACCESS_HOST_READ_BIT;
  return accesses;
}

/* It is always a memory barrier, since some drivers drop those that only order execution. */
static void record_barrier(const pm_vk_device *device, VkCommandBuffer buffer, VkPipelineStageFlags earlier,
                           VkPipelineStageFlags later, VkImageMemoryBarrier *images, int image_count) {
  VkMemoryBarrier barrier = {
      .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
      .srcAccessMask = accesses_of(earlier) & (VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT),
      .dstAccessMask = accesses_of(later)};
  for (int i = 0; i < image_count; i++) {
    images[i].srcAccessMask = barrier.srcAccessMask;
    images[i].dstAccessMask = accesses_of(COMPUTE);
  }
  device->vk.CmdPipelineBarrier(buffer, earlier, later, 0, 1, &barrier, 0, NULL, (uint32_t)image_count, images);
}

void pm_vk_barrier(const pm_vk_device *device, VkCommandBuffer buffer, VkPipelineStageFlags earlier,
                   VkPipelineStageFlags later) {
  record_barrier(device, buffer, earlier, later, NULL, 0);
}

/* ---- Submissions ---- */

static void begin_submission(recorder *self) {
  pm_vk_workspace *workspace = self->workspace;
  if (self->submission == workspace->submissions.count) {
    pm_vk_submission added = {pm_vk_commands_create(workspace->arena, self->device, 1)};
    PM_PUSH(workspace->arena, &workspace->submissions, added);
  }
  pm_vk_submission *submission = &workspace->submissions.items[self->submission];
  submission->first_step = submission->end_step = self->step;
  self->buffer = pm_vk_commands_begin(submission->commands, 0);
}

static void mark_time(const recorder *self, int step) {
  if (self->workspace->pace == PM_VK_TIMED) pm_vk_timer_mark(self->workspace->timer, self->buffer, step);
}

/* The submission has no more of the step in hand. */
static void leave_step(const recorder *self) {
  mark_time(self, self->step);
  self->workspace->submissions.items[self->submission].end_step = self->step + 1;
}

/* The host looks for faults after each. */
static void end_submission(recorder *self) {
  pm_vk_barrier(self->device, self->buffer, COMPUTE, TRANSFER | VK_PIPELINE_STAGE_HOST_BIT);
  pm_vk_commands_end(self->workspace->submissions.items[self->submission++].commands, 0);
}

static void cut_submission(recorder *self) {
  end_submission(self);
  begin_submission(self);
  mark_time(self, PM_VK_SUBMISSION_START);
}

static void cut_within_step(recorder *self) {
  leave_step(self);
  cut_submission(self);
}

/* Marks the launches that start a submission or outgrow one. Returns whether the recorded commands differ from that. */
static bool choose_cuts(pm_vk_workspace *workspace, const int64_t *symbols) {
  const pm_vk_program *program = workspace->program;
  double most = program->device->submission_work, so_far = 0;
  bool changed = workspace->submission_count == 0;
  if (program->most_work <= most && workspace->launches.count == program->step_count) return changed;
  for (int i = 0; i < workspace->launches.count; i++) {
    pm_vk_launch *launch = &workspace->launches.items[i];
    const pm_kernel *kernel = program->segment->kernels.items[launch->step];
    double work = pm_vk_kernel_work(kernel, program->steps[launch->step].element_work, symbols);
    bool starts = so_far > 0 && so_far + work > most;
    changed |= starts != launch->starts_submission || work > most || launch->share > 0;
    launch->starts_submission = starts;
    launch->share = work > most ? most / work : 0;
    so_far = starts ? work : so_far + work;
  }
  return changed;
}

void pm_vk_prepare_spare_recording(pm_vk_workspace *workspace) {
  const pm_vk_program *program = workspace->program;
  bool has_variants = false;
  for (int k = 0; k < program->step_count; k++) has_variants |= program->steps[k].tall != NULL;
  if (!has_variants) return;
  for (int i = 0; i < workspace->launches.count; i++)
    PM_PUSH(workspace->arena, &workspace->spare.launches, workspace->launches.items[i]);
  pm_vk_submission first = {pm_vk_commands_create(workspace->arena, program->device, 1)};
  PM_PUSH(workspace->arena, &workspace->spare.submissions, first);
}

static bool variants_suit(const pm_vk_workspace *workspace, const int64_t *symbols) {
  for (int i = 0; i < workspace->launches.count; i++) {
    const pm_vk_launch *launch = &workspace->launches.items[i];
    if (launch->variant != pm_vk_step_for(&workspace->program->steps[launch->step], symbols)) return false;
  }
  return true;
}

static void swap_recordings(pm_vk_workspace *workspace) {
  struct pm_vk_recording spare = workspace->spare;
  workspace->spare = (struct pm_vk_recording){workspace->launches, workspace->submissions, workspace->submission_count};
  workspace->launches = spare.launches;
  workspace->submissions = spare.submissions;
  workspace->submission_count = spare.submission_count;
}

/* Returns whether any differs from the one that is recorded. */
static bool choose_variants(pm_vk_workspace *workspace, const int64_t *symbols) {
  bool changed = false;
  for (int i = 0; i < workspace->launches.count; i++) {
    pm_vk_launch *launch = &workspace->launches.items[i];
    const pm_vk_step *variant = pm_vk_step_for(&workspace->program->steps[launch->step], symbols);
    changed |= variant != launch->variant;
    launch->variant = variant;
  }
  return changed;
}

/* ---- Launches ---- */

/* Fills the spilled places before a step, or empties those that it wrote. */
static void copy_spilled(const recorder *self, const pm_vk_step *step, const pm_vk_range *places, bool written) {
  pm_vk_barrier(self->device, self->buffer, COMPUTE | TRANSFER, COMPUTE | TRANSFER);
  for (int i = 0; i < step->dispatch.operands.count; i++) {
    if (places[i].buffer != self->workspace->spill || step->dispatch.operands.items[i].written != written) continue;
    pm_vk_range home = pm_vk_operand_range(self->workspace, step, i);
    pm_vk_range from = written ? places[i] : home, to = written ? home : places[i];
    VkBufferCopy region = {(VkDeviceSize)from.offset, (VkDeviceSize)to.offset, (VkDeviceSize)from.bytes};
    self->device->vk.CmdCopyBuffer(self->buffer, from.buffer->handle, to.buffer->handle, 1, &region);
  }
  pm_vk_barrier(self->device, self->buffer, COMPUTE | TRANSFER, COMPUTE | TRANSFER);
}

static void bind_launch(const recorder *self, const pm_vk_step *step, const pm_vk_launch *launch) {
  const pm_vk_functions *vk = &self->device->vk;
  vk->CmdBindPipeline(self->buffer, VK_PIPELINE_BIND_POINT_COMPUTE, step->pipeline.handle);
  vk->CmdBindDescriptorSets(self->buffer, VK_PIPELINE_BIND_POINT_COMPUTE, step->pipeline.layout, 0, 1, &launch->set, 0,
                            NULL);
  if (!launch->push_constants) return;
  vk->CmdPushConstants(self->buffer, step->pipeline.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                       (uint32_t)step->dispatch.shader.push_constant_bytes, launch->push_constants);
}

static void dispatch_whole(const recorder *self, const pm_vk_step *step, const pm_vk_launch *launch) {
  bind_launch(self, step, launch);
  if (pm_index_is_constant(step->dispatch.groups)) {
    uint32_t grid[3];
    pm_vk_fold_grid(&self->device->limits, step->dispatch.groups->constant, grid);
    self->device->vk.CmdDispatch(self->buffer, grid[0], grid[1], grid[2]);
  } else {
    self->device->vk.CmdDispatchIndirect(self->buffer, self->workspace->sizes->handle,
                                         (VkDeviceSize)pm_vk_grid_offset(self->workspace->program, launch->step));
  }
}

/* Shaders number their groups row by row, so the grid is folded until a row fits a submission, and each takes some
 * rows. */
static void dispatch_in_ranges(recorder *self, const pm_vk_step *step, const pm_vk_launch *launch) {
  const pm_vk_limits *limits = &self->device->limits;
  int64_t groups = pm_index_evaluate(step->dispatch.groups, self->symbols, NULL);
  if (groups <= 0) return;
  int64_t range = pm_max(1, (int64_t)((double)groups * launch->share));
  int64_t rows = pm_min(pm_ceil_div(groups, pm_min(range, limits->workgroups[0])), limits->workgroups[1]);
  int64_t width = pm_ceil_div(groups, rows), range_rows = pm_max(1, range / width);
  for (int64_t row = 0; row < rows; row += range_rows) {
    if (row > 0) cut_within_step(self);
    bind_launch(self, step, launch);
    self->device->vk.CmdDispatchBase(self->buffer, 0, (uint32_t)row, 0, (uint32_t)width,
                                     (uint32_t)pm_min(range_rows, rows - row), 1);
  }
}

static void record_launch(recorder *self, const pm_vk_launch *launch) {
  const pm_vk_step *step = &self->workspace->program->steps[launch->step];
  pm_vk_pace pace = self->workspace->pace;
  bool follows_another = launch->step != self->step;
  if (follows_another) leave_step(self);
  self->step = launch->step;
  if (launch->starts_submission || (follows_another && pace == PM_VK_STEP_BY_STEP))
    (follows_another ? cut_submission : cut_within_step)(self);
  if (launch->fills_spill) copy_spilled(self, step, launch->places, false);
  /* A step that is timed must not overlap the one before. */
  if (launch->waits || (follows_another && pace != PM_VK_FREELY))
    record_barrier(self->device, self->buffer, COMPUTE, COMPUTE, launch->new_textures.items,
                   launch->new_textures.count);
  if (launch->share > 0) {
    dispatch_in_ranges(self, launch->variant, launch);
  } else {
    dispatch_whole(self, launch->variant, launch);
  }
  if (launch->empties_spill) copy_spilled(self, step, launch->places, true);
}

static void record_start(const recorder *self) {
  const pm_vk_workspace *workspace = self->workspace;
  const pm_vk_program *program = workspace->program;
  if (workspace->host_sizes != workspace->sizes) {
    VkBufferCopy all = {0, 0, (VkDeviceSize)pm_vk_grid_offset(program, program->step_count)};
    self->device->vk.CmdCopyBuffer(self->buffer, workspace->host_sizes->handle, workspace->sizes->handle, 1, &all);
  }
  /* A call that was cut short may have left them counting. */
  if (workspace->scratch)
    self->device->vk.CmdFillBuffer(self->buffer, workspace->scratch->handle, 0, PM_VK_COUNTER_BYTES, 0);
  pm_vk_launch first = workspace->launches.count ? workspace->launches.items[0] : (pm_vk_launch){0};
  record_barrier(self->device, self->buffer, TRANSFER, COMPUTE | VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT,
                 first.new_textures.items, first.new_textures.count);
}

void pm_vk_record_steps(pm_vk_workspace *workspace, const int64_t *symbols) {
  static const int64_t NO_SYMBOLS[1];
  if (!symbols) symbols = NO_SYMBOLS;
  if (workspace->submission_count && !variants_suit(workspace, symbols)) swap_recordings(workspace);
  bool other_variants = choose_variants(workspace, symbols);
  if (!choose_cuts(workspace, symbols) && !other_variants) return;
  workspace->submission_count = 0;
  recorder self = {.workspace = workspace, .device = workspace->program->device, .symbols = symbols};
  begin_submission(&self);
  record_start(&self);
  mark_time(&self, PM_VK_SUBMISSION_START);
  for (int i = 0; i < workspace->launches.count; i++) record_launch(&self, &workspace->launches.items[i]);
  if (workspace->launches.count) leave_step(&self);
  end_submission(&self);
  workspace->submission_count = self.submission;
}

void pm_vk_set_pace(pm_vk_workspace *workspace, pm_vk_pace pace, const int64_t *symbols) {
  if (pace == workspace->pace && workspace->submission_count) return;
  workspace->pace = pace;
  workspace->submission_count = workspace->spare.submission_count = 0;
  pm_vk_record_steps(workspace, symbols);
}
