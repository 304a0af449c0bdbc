#include "plan/overwrite.h"

/* By slot id. Time counts the steps in the order of running, with one branch after the other. */
typedef struct usage {
  const pm_step *last_reader;
  int reads_by_last_reader, last_read_time;
  const pm_step *first_writer;
  int first_write_time;
} usage;

static void note_read(usage *slot, const pm_step *step, int time) {
  slot->reads_by_last_reader = slot->last_reader == step ? slot->reads_by_last_reader + 1 : 1;
  slot->last_reader = step;
  slot->last_read_time = time;
}

static void follow_steps(const pm_step_list *steps, usage *usages, int *time) {
  for (int s = 0; s < steps->count; s++) {
    const pm_step *step = steps->items[s];
    ++*time;
    for (int i = 0; i < step->inputs.count; i++) note_read(&usages[step->inputs.items[i]->id], step, *time);
    for (int i = 0; i < 2; i++) follow_steps(&step->branches[i], usages, time);
    for (int i = 0; i < step->outputs.count; i++) {
      usage *written = &usages[step->outputs.items[i]->id];
      if (written->first_writer) continue;
      written->first_writer = step;
      written->first_write_time = *time;
    }
  }
}

static const usage *find_usages(pm_arena *scratch, const pm_plan *plan) {
  usage *usages = PM_NEW_ARRAY(scratch, usage, plan->slots.count);
  follow_steps(&plan->steps, usages, &(int){0});
  return usages;
}

/* ---- Linking ---- */

typedef struct linker {
  const usage *usages;
  pm_slot *const *node_slots;
  pm_slot *first; /* the state or the input */
} linker;

static bool stands_for(const pm_slot *slot, const pm_node *node) {
  return node->primitive == (slot->role == PM_SLOT_INPUT ? PM_PARAMETER : PM_STATE) && node->as.number == slot->number;
}

/* Links the versions that scatters make on the way to `node`, where they pass between steps. Returns the last that was
 * linked, or NULL if the scatters start from another tensor. */
static pm_slot *link_versions(const linker *l, const pm_node *node) {
  if (node->primitive != PM_SCATTER) return stands_for(l->first, node) ? l->first : NULL;
  pm_slot *last = link_versions(l, node->inputs[0]), *version = l->node_slots[node->id];
  if (!last || !version || version->role != PM_SLOT_TEMPORARY) return last;
  bool would_move_to_host = version->used_by_host && !l->first->used_by_host;
  if (would_move_to_host || l->usages[last->id].last_read_time > l->usages[version->id].first_write_time) return last;
  version->predecessor = last;
  return last->successor = version;
}

static void link_result(const linker *l, const pm_node *node, pm_slot *result) {
  l->first->used_by_host |= result->used_by_host;
  pm_slot *last = link_versions(l, node);
  result->predecessor = last ? last : l->first;
  result->predecessor->successor = result;
  for (pm_slot *slot = l->first; slot; slot = slot->successor) slot->used_by_host = l->first->used_by_host;
}

void pm_plan_link_overwrites(pm_arena *scratch, pm_plan *plan, const pm_method *method, pm_slot *const *node_slots) {
  const usage *usages = find_usages(scratch, plan);
  for (int id = 0; id < plan->slots.count; id++) {
    pm_slot *old = plan->slots.items[id];
    if (old->role != PM_SLOT_INPUT && old->role != PM_SLOT_STATE) continue;
    for (int r = 0; r < method->destinations.count; r++) {
      const pm_destination *destination = &method->destinations.items[r];
      if (destination->kind != (old->role == PM_SLOT_INPUT ? PM_TO_INPUT : PM_TO_STATE)) continue;
      if (destination->number != old->number) continue;
      link_result(&(linker){usages, node_slots, old}, method->body->results.items[r],
                  plan->slots.items[method->body->parameters.count + r]);
    }
  }
}

/* ---- Terms ---- */

static bool is_resident(const pm_slot *slot) {
  if (slot->role == PM_SLOT_TEMPORARY && slot->predecessor) return is_resident(slot->predecessor);
  return slot->role == PM_SLOT_STATE && !slot->used_by_host;
}

static int place_of(const pm_slot_list *slots, const pm_slot *wanted) {
  for (int i = 0; i < slots->count; i++) {
    if (slots->items[i] == wanted) return i;
  }
  return PM_NO_RESULT;
}

void pm_plan_offer_terms(pm_arena *arena, pm_plan *plan) {
  pm_arena *scratch = pm_arena_child(arena);
  const usage *usages = find_usages(scratch, plan);
  for (int s = 0; s < plan->segments.count; s++) {
    const pm_step *step = plan->segments.items[s];
    step->segment->terms = PM_NEW_ARRAY(arena, pm_input_terms, step->inputs.count);
    for (int i = 0; i < step->inputs.count; i++) {
      const pm_slot *slot = step->inputs.items[i];
      const usage *used = &usages[slot->id];
      bool expendable = slot->successor && used->last_reader == step && used->reads_by_last_reader == 1;
      bool sole_writer = expendable && usages[slot->successor->id].first_writer == step;
      step->segment->terms[i] =
          (pm_input_terms){.resident = is_resident(slot),
                           .expendable = expendable,
                           .successor = sole_writer ? place_of(&step->outputs, slot->successor) : PM_NO_RESULT};
    }
  }
  pm_arena_destroy(scratch);
}

static bool tolerates_overlap(const pm_step *step, const pm_slot *old) {
  const pm_segment *segment = step->segment;
  if (!segment) return false;
  int input = place_of(&step->inputs, old);
  for (int id = 0; id < segment->values.count; id++) {
    const pm_value *value = segment->values.items[id];
    if (value->is_also_output && value->number == input) return true;
  }
  return segment->backend->writes_outputs_last;
}

void pm_plan_settle_overwrites(pm_arena *arena, pm_plan *plan) {
  pm_arena *scratch = pm_arena_child(arena);
  const usage *usages = find_usages(scratch, plan);
  for (int id = 0; id < plan->slots.count; id++) {
    const pm_slot *old = plan->slots.items[id];
    if (!old->successor) continue;
    const usage *read = &usages[id], *written = &usages[old->successor->id];
    old->successor->waits_for_the_end = read->last_reader == written->first_writer
                                            ? !tolerates_overlap(written->first_writer, old)
                                            : read->last_read_time >= written->first_write_time;
  }
  pm_arena_destroy(scratch);
}
