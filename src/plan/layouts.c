/* Has the search choose layouts and forms for a whole segment, and carries its choices out. */
#include <string.h>

#include "plan/forms.h"
#include "plan/stages.h"

typedef struct settler {
  pm_scheduler *scheduler;
  pm_choices choices;
  pm_value ***copies;     /* by value id and form; the value itself stands at the form that it is written in */
  pm_value *as_they_were; /* by value id */
} settler;

static pm_representation representation_of(const settler *self, int value, int number) {
  const pm_form *form = &self->choices.values[value].forms[number];
  pm_representation representation;
  bool legal =
      pm_form_representation(&self->choices, &self->as_they_were[value], form->axis, form->kind, &representation);
  PM_ASSERT(legal);
  return representation;
}

static const char *reason_for(pm_arena *arena, const pm_value *from, const pm_value *to, const pm_kernel *reader) {
  static const char *const STORAGES[] = {"a buffer", "a 2-D texture", "a 3-D texture"};
  int last = to->shape.rank - 1;
  const char *gain = "in whole vectors";
  if (pm_storage_kind_of(&from->representation) != pm_storage_kind_of(&to->representation)) {
    gain = pm_format(arena, "from %s", STORAGES[pm_storage_kind_of(&to->representation)]);
  }
  if (last >= 0 && from->representation.order[last] != to->representation.order[last]) {
    gain = pm_format(arena, "along axis %d, %s", to->representation.order[last], gain);
  }
  return pm_format(arena, "the %s kernel reads it %s, which saves more than the copy costs",
                   pm_kernel_kind_name(reader->kind), gain);
}

/* Adds the kernel that makes the copy. Gives the value itself if the back end refuses that. */
static pm_value *add_transition(settler *self, pm_value *value, int form, const pm_kernel *reader) {
  pm_scheduler *scheduler = self->scheduler;
  pm_segment *segment = scheduler->segment;
  pm_value *copy = pm_value_create(scheduler, PM_VALUE_TEMPORARY, value->node, value->shape);
  pm_value_represent(copy, representation_of(self, value->id, form));
  pm_kernel *transition = pm_map_kernel_create(scheduler, copy, pm_expr_load(&scheduler->exprs, value));
  memcpy(transition->order, copy->representation.order, sizeof transition->order);
  transition->transition = segment->options->storage == PM_STORAGE_RANDOM
                               ? "it was drawn at random"
                               : reason_for(scheduler->arena, value, copy, reader);
  if (segment->backend->refusal(segment->backend, scheduler->arena, transition)) return value;
  PM_PUSH(scheduler->arena, &segment->kernels, transition);
  return copy;
}

static void settle_kernel(settler *self, pm_kernel *kernel, int position) {
  pm_segment *segment = self->scheduler->segment;
  const pm_search_kernel *chosen = &self->choices.problem.kernels[position];
  if (chosen->layout)
    pm_move_innermost(kernel->order, kernel->parts.items[0].domain.rank,
                      self->choices.kernels[position].axes[chosen->layout]);
  for (int r = 0; r < chosen->reads.count; r++) {
    const pm_search_use *read = &chosen->reads.items[r];
    pm_value *value = segment->values.items[read->value], **copy = &self->copies[read->value][read->form];
    if (!*copy) *copy = add_transition(self, value, read->form, kernel);
    if (*copy != value) pm_kernel_redirect(&self->scheduler->exprs, kernel, value, *copy);
  }
  for (int w = 0; w < chosen->writes.count; w++) {
    const pm_search_use *write = &chosen->writes.items[w];
    pm_value *value = segment->values.items[write->value];
    if (write->form) pm_value_represent(value, representation_of(self, write->value, write->form));
    self->copies[write->value][write->form] = value;
  }
  PM_PUSH(self->scheduler->arena, &segment->kernels, kernel);
}

void pm_choose_layouts(pm_scheduler *scheduler) {
  pm_segment *segment = scheduler->segment;
  pm_arena *scratch = pm_arena_child(scheduler->arena);
  pm_segment_list_values(scheduler->arena, segment);
  settler self = {scheduler, pm_list_choices(scratch, segment),
                  PM_NEW_ARRAY(scratch, pm_value **, segment->values.count),
                  PM_NEW_ARRAY(scratch, pm_value, segment->values.count)};
  pm_search(scratch, &self.choices.problem);
  for (int v = 0; v < segment->values.count; v++) {
    pm_value *value = segment->values.items[v];
    self.as_they_were[v] = *value;
    self.copies[v] = PM_NEW_ARRAY(scratch, pm_value *, self.choices.problem.values[v].form_count);
    if (value->role != PM_VALUE_TEMPORARY) self.copies[v][0] = value;
  }
  pm_choose_weight_storage(scheduler, &self.choices);
  pm_kernel **kernels = segment->kernels.items;
  int count = segment->kernels.count;
  segment->kernels.count = segment->kernels.capacity = 0;
  for (int k = 0; k < count; k++) settle_kernel(&self, kernels[k], k);
  pm_limit_textures(scheduler);
  pm_arena_destroy(scratch);
}
