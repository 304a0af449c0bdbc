#include "vulkan/content.h"

#include "vulkan/packing.h"

static void append_numbers(pm_text *key, const int64_t *numbers, int count) {
  pm_text_append(key, (const char *)numbers, (size_t)count * sizeof *numbers);
}

static void append_tuple(pm_text *key, const pm_tuple *tuple) {
  append_numbers(key, &(int64_t){tuple->rank}, 1);
  for (int i = 0; i < tuple->rank; i++) append_numbers(key, &(int64_t){tuple->at[i]->id}, 1);
}

/* Weights are stored data under views, conversions and a DEQUANTIZE, whose inputs may be any node. */
static void append_node(pm_text *key, const pm_node *node) {
  append_numbers(key, (int64_t[]){node->primitive, node->dtype}, 2);
  append_tuple(key, &node->shape);
  if (node->primitive == PM_VIEW) {
    append_tuple(key, &node->as.view.coords);
  } else {
    pm_text_append(key, (const char *)&node->as,
                   node->primitive == PM_CONSTANT ? sizeof node->as.data : sizeof node->as);
  }
  for (int i = 0; i < node->input_count; i++) append_node(key, node->inputs[i]);
}

void pm_vk_describe_content(pm_text *key, const pm_vk_operand *operand) {
  const pm_value *value = operand->value;
  const pm_representation *stored = &value->representation;
  pm_vk_piece_list pieces = pm_vk_pieces_of(key->arena, operand);
  append_numbers(key, (int64_t[]){value->bytes->constant, stored->dtype, pieces.count, stored->texture}, 4);
  if (stored->texture)
    append_numbers(key, (int64_t[]){stored->layer_axes, stored->width, stored->height, stored->depth}, 4);
  for (int i = 0; i < pieces.count; i++) {
    const pm_vk_piece *piece = &pieces.items[i];
    append_node(key, piece->node);
    /* A tied embedding's codes are such a copy both for its gather and for its product. */
    bool plain = pm_vk_is_plain_copy(value, piece);
    append_numbers(key, &(int64_t){plain}, 1);
    if (plain) continue;
    append_numbers(
        key, (int64_t[]){piece->first_element, piece->run, piece->run_pitch, piece->row_runs, piece->row_pitch}, 5);
  }
}
