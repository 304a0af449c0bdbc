/* Gives a workspace's values their memory. Buffers and textures take turns in one allocation where the device allows.
 */
#include <inttypes.h>

#include "base/checked.h"
#include "vulkan/workspace.h"

/* Past this, keeping buffers off the textures' pages could waste more than taking turns saves. */
enum { COARSEST_GRANULARITY = 1 << 16 };

/* Values that can share an allocation. The arrays are by value id. */
typedef struct household {
  int64_t *bytes; /* 0 for a value that is no member, or has its place */
  int64_t *alignments;
  uint32_t memory_types; /* that all its textures allow */
} household;

static household create_household(const pm_vk_workspace *workspace) {
  int count = workspace->program->segment->values.count;
  return (household){PM_NEW_ARRAY(workspace->arena, int64_t, count), PM_NEW_ARRAY(workspace->arena, int64_t, count),
                     UINT32_MAX};
}

static void add_buffers(const pm_vk_workspace *workspace, household *members) {
  const pm_segment *segment = workspace->program->segment;
  for (int id = 0; id < segment->values.count; id++) {
    if (!pm_vk_is_placed(segment->values.items[id])) continue;
    /* An empty value is still bound, with 16 bytes. */
    members->bytes[id] = pm_round_up(pm_max(1, workspace->placement.reserved[id]), 16);
    members->alignments[id] = pm_vk_alignment(&workspace->program->device->limits);
  }
}

/* Textures have the size that their values can reach. Returns whether there are any. */
static bool add_textures(pm_vk_workspace *workspace, household *members) {
  const pm_segment *segment = workspace->program->segment;
  bool any = false;
  for (int id = 0; id < segment->values.count; id++) {
    const pm_value *value = segment->values.items[id];
    if (!value->representation.texture || value->role == PM_VALUE_CONSTANT) continue;
    pm_vk_texture *texture =
        pm_vk_texture_create(workspace->arena, workspace->program->device, &value->representation, false);
    workspace->textures[id] = texture;
    members->bytes[id] = texture->bytes;
    members->alignments[id] = (int64_t)texture->needs.alignment;
    members->memory_types &= texture->needs.memoryTypeBits;
    any = true;
  }
  return any;
}

/* A buffer's write spoils any texture that touches the same page, so textures get whole pages. */
static void give_textures_whole_pages(const pm_vk_workspace *workspace, household *members, int64_t page) {
  for (int id = 0; id < workspace->program->segment->values.count; id++) {
    if (!workspace->textures[id]) continue;
    members->alignments[id] = pm_max(members->alignments[id], page);
    members->bytes[id] = workspace->textures[id]->bytes = pm_round_up(members->bytes[id], page);
  }
}

/* What of a placement one allocation reaches. */
typedef struct reached {
  int64_t bytes, largest_left;
  bool has_buffers;
} reached;

static reached find_reach(const pm_vk_workspace *workspace, const household *members, const pm_placement *placement) {
  int64_t most = workspace->program->device->limits.allocation_bytes;
  reached found = {0};
  for (int id = 0; id < workspace->program->segment->values.count; id++) {
    if (!members->bytes[id]) continue;
    int64_t end = placement->offsets[id] + members->bytes[id];
    if (end > most) {
      found.largest_left = pm_max(found.largest_left, members->bytes[id]);
    } else {
      found.bytes = pm_max(found.bytes, end);
      found.has_buffers |= !workspace->textures[id];
    }
  }
  if (found.largest_left > most) {
    pm_raise(PM_ERROR_UNSUPPORTED,
             "at these sizes a tensor needs %" PRId64 " bytes in one allocation, and the device allows %" PRId64,
             found.largest_left, most);
  }
  return found;
}

/* Makes one allocation for the members that end within its reach. Returns whether any are left. */
static bool fill_allocation(pm_vk_workspace *workspace, household *members, const pm_placement *placement) {
  const pm_vk_device *device = workspace->program->device;
  pm_arena *arena = workspace->arena;
  reached found = find_reach(workspace, members, placement);
  if (!found.bytes) return false;
  uint32_t types = members->memory_types;
  const pm_vk_buffer *buffer = found.has_buffers ? pm_vk_joint_buffer_create(arena, device, found.bytes, types) : NULL;
  const pm_vk_memory *memory = buffer ? buffer->memory : pm_vk_texture_memory_create(arena, device, found.bytes, types);
  for (int id = 0; id < workspace->program->segment->values.count; id++) {
    int64_t offset = placement->offsets[id];
    if (!members->bytes[id] || offset + members->bytes[id] > found.bytes) continue;
    if (workspace->textures[id]) {
      pm_vk_texture_bind(arena, device, workspace->textures[id], memory, offset);
    } else {
      workspace->homes[id] = (pm_vk_range){buffer, offset, members->bytes[id]};
    }
    members->bytes[id] = 0;
  }
  return found.largest_left > 0;
}

static pm_placement place(const pm_vk_workspace *workspace, const household *members) {
  return pm_place_aligned(workspace->arena, workspace->program->segment, members->bytes, members->alignments);
}

/* In one allocation if the device allows that. What lies past its end is placed again, in the next. */
static void house(pm_vk_workspace *workspace, household *members, pm_placement placement) {
  while (fill_allocation(workspace, members, &placement)) placement = place(workspace, members);
}

void pm_vk_house_values(pm_vk_workspace *workspace) {
  const pm_vk_device *device = workspace->program->device;
  int count = workspace->program->segment->values.count;
  workspace->homes = PM_NEW_ARRAY(workspace->arena, pm_vk_range, count);
  workspace->textures = PM_NEW_ARRAY(workspace->arena, pm_vk_texture *, count);
  household members = create_household(workspace);
  if (add_textures(workspace, &members)) {
    int64_t page = (int64_t)device->properties.limits.bufferImageGranularity;
    bool joint = page <= COARSEST_GRANULARITY && pm_vk_buffers_can_join(workspace->arena, device, members.memory_types);
    if (joint) {
      give_textures_whole_pages(workspace, &members, pm_max(1, page));
      add_buffers(workspace, &members);
    }
    house(workspace, &members, place(workspace, &members));
    if (joint) return;
    members = create_household(workspace);
  }
  add_buffers(workspace, &members);
  house(workspace, &members, workspace->placement);
}
