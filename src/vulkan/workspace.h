/* One context's memory for a program, and the commands that run the program in it. Both serve every size that the
 * memory has room for: sizes and grids are read from a buffer, so the commands are recorded again only to cut a long
 * call elsewhere. */
#ifndef PM_VULKAN_WORKSPACE_H
#define PM_VULKAN_WORKSPACE_H

#include "plan/placement.h"
#include "vulkan/program.h"
#include "vulkan/timer.h"

/* What a BOUND that fails leaves for the host. bound.glsl writes it. */
typedef struct pm_vk_fault {
  int64_t index;
  int32_t site; /* 0 for none */
} pm_vk_fault;

typedef PM_LIST(struct pm_vk_launch) pm_vk_launch_list;

/* How the steps are recorded: to overlap where they can, between timestamps, or each in submissions of its own. */
typedef enum pm_vk_pace { PM_VK_FREELY, PM_VK_TIMED, PM_VK_STEP_BY_STEP } pm_vk_pace;

typedef struct pm_vk_submission {
  const pm_vk_commands *commands; /* with one buffer */
  int first_step, end_step;       /* it has all or part of these */
} pm_vk_submission;

typedef PM_LIST(pm_vk_submission) pm_vk_submission_list;

typedef struct pm_vk_workspace {
  pm_arena *arena;
  const pm_vk_program *program;
  pm_placement placement;   /* of the buffer values, as if in one allocation */
  pm_vk_range *homes;       /* by value id: where those are, and the resident inputs */
  pm_vk_texture **textures; /* by value id, for those that kernels store */
  /* The 64-bit symbols, and then three 32-bit group counts for each step. The commands copy the first buffer to the
   * second, unless the host can write that itself. */
  const pm_vk_buffer *host_sizes, *sizes;
  const pm_vk_buffer *fault;
  const pm_vk_buffer *spill, *scratch; /* NULL unless a step needs them */
  pm_vk_launch_list launches;
  /* The first `submission_count` run the steps, one after another. */
  pm_vk_submission_list submissions;
  int submission_count;
  /* The same three for the variants that were in use before, since long and short calls often take turns. It has no
   * launches if no step has a variant. */
  struct pm_vk_recording {
    pm_vk_launch_list launches;
    pm_vk_submission_list submissions;
    int submission_count;
  } spare;
  pm_vk_pace pace;
  const pm_vk_timer *timer; /* for PM_VK_TIMED */
} pm_vk_workspace;

/* Whether the value is in the `placement`. */
bool pm_vk_is_placed(const pm_value *value);

/* Raises PM_ERROR_UNSUPPORTED if the placement outgrows what the device can allocate or bind. */
pm_vk_workspace *pm_vk_workspace_create(pm_arena *arena, const pm_vk_program *program, const pm_placement *placement,
                                        const pm_memory *inputs);
void pm_vk_workspace_set_sizes(pm_vk_workspace *workspace, const int64_t *symbols);

/* Sets `homes` and `textures` for the values that are neither constant nor resident. */
void pm_vk_house_values(pm_vk_workspace *workspace);
/* Sets `spare`, so that a call with other variants allocates nothing. */
void pm_vk_prepare_spare_recording(pm_vk_workspace *workspace);
/* Makes the submissions suit these sizes. They expect transfers before the first and after the last. */
void pm_vk_record_steps(pm_vk_workspace *workspace, const int64_t *symbols);
/* Records the steps again if they have another pace. */
void pm_vk_set_pace(pm_vk_workspace *workspace, pm_vk_pace pace, const int64_t *symbols);
/* Where the step's group counts are in `sizes`, in bytes. */
int64_t pm_vk_grid_offset(const pm_vk_program *program, int step);
/* Folds a count into x and y, since an axis may allow only 65,535 groups. */
void pm_vk_fold_grid(const pm_vk_limits *limits, int64_t groups, uint32_t out_grid[3]);

/* Orders everything in the earlier stages before everything in the later ones. */
void pm_vk_barrier(const pm_vk_device *device, VkCommandBuffer buffer, VkPipelineStageFlags earlier,
                   VkPipelineStageFlags later);

#endif
