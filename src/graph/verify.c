/* Checks a whole graph. */
#include "graph/check.h"

static bool in_region(const pm_region *region, const pm_node *node) {
  return node->region == region && node->id < region->nodes.count && region->nodes.items[node->id] == node;
}

static bool has_type(const pm_node *node, pm_dtype dtype, const pm_tuple *shape) {
  return node->dtype == dtype && pm_tuple_equal(&node->shape, shape);
}

static bool has_type_of_state(const pm_node *node, int number) {
  const pm_graph *graph = node->region->graph;
  return number >= 0 && number < graph->states.count &&
         has_type(node, graph->states.items[number].dtype, &graph->states.items[number].shape);
}

static void verify_node(const pm_region *region, const pm_node *node) {
  for (int i = 0; i < node->input_count; i++) {
    PM_ASSERT(in_region(region, node->inputs[i]) && node->inputs[i]->id < node->id);
  }
  pm_node inferred = *node;
  pm_node_infer_type(&inferred);
  PM_ASSERT(has_type(node, inferred.dtype, &inferred.shape) && node->origin);
  switch (node->primitive) {
    case PM_PARAMETER:
      PM_ASSERT(node->as.number < region->parameters.count && region->parameters.items[node->as.number] == node);
      break;
    case PM_STATE: PM_ASSERT(has_type_of_state(node, node->as.number)); break;
    case PM_VIEW: PM_ASSERT(node->inputs[0]->primitive != PM_VIEW); break;
    case PM_COND:
      pm_region_verify(node->as.branches[0]);
      pm_region_verify(node->as.branches[1]);
      break;
    default: break;
  }
}

void pm_region_verify(const pm_region *region) {
  for (int n = 0; n < region->nodes.count; n++) {
    const pm_node *node = region->nodes.items[n];
    PM_ASSERT(node->id == n && node->region == region);
    verify_node(region, node);
  }
  for (int p = 0; p < region->parameters.count; p++) PM_ASSERT(in_region(region, region->parameters.items[p]));
  for (int r = 0; r < region->results.count; r++) PM_ASSERT(in_region(region, region->results.items[r]));
}

static void verify_method(const pm_method *method) {
  const pm_region *body = method->body;
  pm_region_verify(body);
  PM_ASSERT(method->input_names.count == body->parameters.count && method->destinations.count == body->results.count);
  for (int r = 0; r < body->results.count; r++) {
    const pm_node *result = body->results.items[r];
    int number = method->destinations.items[r].number;
    switch (method->destinations.items[r].kind) {
      case PM_TO_OUTPUT: PM_ASSERT(number == r); break;
      case PM_TO_STATE: PM_ASSERT(has_type_of_state(result, number)); break;
      case PM_TO_INPUT:
        PM_ASSERT(number < body->parameters.count &&
                  has_type(body->parameters.items[number], result->dtype, &result->shape));
        break;
    }
  }
}

static void verify_methods(void *user) {
  const pm_graph *graph = *(const pm_graph **)user;
  for (int m = 0; m < graph->methods.count; m++) verify_method(graph->methods.items[m]);
}

void pm_graph_verify(const pm_graph *graph, const char *stage) {
  pm_status status = pm_try(verify_methods, &graph);
  if (status == PM_ERROR_MEMORY) pm_raise_again(status);
  if (status != PM_OK) pm_raise_within(PM_ERROR_INTERNAL, "the graph is malformed after %s", stage);
}
