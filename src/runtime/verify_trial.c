/* Judges one run of a kernel against what the reference makes of the same inputs. */
#include <math.h>
#include <string.h>

#include "plan/groups.h"
#include "plan/precision.h"
#include "reference/reference.h"
#include "runtime/verify.h"

static const double LARGEST_HALF = 65504, SMALLEST_NORMAL_HALF = 0x1p-14, SMALLEST_HALF = 0x1p-24;
/* Subnormal halves are coarse. Past this error, little is left of a tensor that is made of them. */
static const double MOST_UNDERFLOW = 0.1;

const pm_held *pm_trial_input(const pm_trial *trial, const pm_node *node) {
  for (int i = 0; i < trial->inputs.count; i++) {
    if (trial->inputs.items[i].node == node) return &trial->inputs.items[i];
  }
  return NULL;
}

bool pm_trial_never_reads(const pm_trial *trial, const pm_node *node) {
  if (node->primitive != PM_PARAMETER && !pm_node_is_anchor(node)) return false;
  for (int i = 0; i < trial->kernel->nodes.count; i++) {
    if (trial->kernel->nodes.items[i] == node) return false;
  }
  return true;
}

unsigned pm_trial_non_finite_inputs(const pm_trial *trial) {
  unsigned found = 0;
  for (int i = 0; i < trial->inputs.count; i++) found |= trial->inputs.items[i].non_finite;
  return found;
}

/* ---- Tolerances ---- */

static double tolerance_of(pm_dtype dtype) {
  static const double TOLERANCES[PM_DTYPE_COUNT] = {
      [PM_BFLOAT16] = 5e-2, [PM_FLOAT16] = 1e-2, [PM_FLOAT32] = 2e-4, [PM_FLOAT64] = 1e-10};
  return TOLERANCES[dtype];
}

/* The CPU keeps only weights in half. */
static bool works_in_half(const pm_trial *trial) {
  return pm_kernel_is_half(trial->segment->options, trial->kernel) &&
         (trial->segment->backend->gpu || pm_kernel_multiplies(trial->kernel));
}

static bool rounds_rows(const pm_kernel *kernel) {
  return kernel->kind == PM_KERNEL_MATMUL && kernel->anchor->as.matmul.int8_rows;
}

static double usual_tolerance(const pm_trial *trial) {
  double tolerance = tolerance_of(works_in_half(trial) ? PM_FLOAT16 : PM_FLOAT64);
  for (int i = 0; i < trial->kernel->nodes.count; i++)
    tolerance = fmax(tolerance, tolerance_of(trial->kernel->nodes.items[i]->dtype));
  for (int i = 0; i < trial->stored.count; i++) {
    const pm_value *value = trial->stored.items[i];
    tolerance = fmax(tolerance, fmax(tolerance_of(value->dtype), tolerance_of(value->representation.dtype)));
  }
  return tolerance;
}

bool pm_trial_is_coarse(const pm_trial *trial) {
  return usual_tolerance(trial) > tolerance_of(PM_FLOAT32) || rounds_rows(trial->kernel);
}

/* ---- The reference's results ---- */

typedef struct evaluation {
  pm_trial trial; /* with an arena and inputs of its own */
  bool exact_rows;
  const void **results;
} evaluation;

static size_t bytes_of(const pm_trial *trial, const pm_node *node) {
  return (size_t)pm_shape_count(&node->shape, trial->symbols) * pm_dtype_size(node->dtype);
}

static const void *find_given(void *user, const pm_node *node) {
  const pm_trial *trial = user;
  const pm_held *input = pm_trial_input(trial, node);
  if (input) return input->elements;
  return pm_trial_never_reads(trial, node) ? pm_arena_array(trial->arena, bytes_of(trial, node) + 1, 1) : NULL;
}

/* Several results may follow from one product. */
static void remember_anchor(void *user, const pm_node *node, const void *elements) {
  pm_trial *trial = user;
  if (trial->results.count == 1 || !pm_node_is_anchor(node) || pm_trial_input(trial, node)) return;
  pm_held computed = {.node = node, .elements = pm_arena_copy(trial->arena, elements, bytes_of(trial, node))};
  PM_PUSH(trial->arena, &trial->inputs, computed);
}

static const void *evaluate_node(evaluation *self, const pm_node *node) {
  pm_reference_call call = {.symbols = self->trial.symbols,
                            .cancel = self->trial.cancel,
                            .exact_rows = self->exact_rows,
                            .given = find_given,
                            .evaluated = remember_anchor,
                            .user = &self->trial};
  return pm_reference_evaluate_in(self->trial.arena, node, &call);
}

static void evaluate_results(void *user) {
  evaluation *self = user;
  self->results = PM_NEW_ARRAY(self->trial.arena, const void *, self->trial.results.count);
  for (int i = 0; i < self->trial.results.count; i++)
    self->results[i] = evaluate_node(self, self->trial.results.items[i].node);
}

static evaluation prepare_evaluation(const pm_trial *trial, bool exact_rows) {
  evaluation made = {*trial, exact_rows};
  made.trial.arena = pm_arena_child(trial->arena);
  made.trial.inputs = (pm_held_list){0};
  for (int i = 0; i < trial->inputs.count; i++) PM_PUSH(made.trial.arena, &made.trial.inputs, trial->inputs.items[i]);
  return made;
}

/* ---- Slack: differences that are not the kernel's fault ---- */

static void jiggle(pm_arena *arena, pm_held *input, double amount, uint64_t seed) {
  pm_dtype dtype = input->node->dtype;
  if (!pm_dtype_is_float(dtype)) return;
  void *jiggled = pm_arena_data(arena, (size_t)input->count * pm_dtype_size(dtype));
  for (int64_t i = 0; i < input->count; i++) {
    double factor = 1 + amount * ((double)(pm_hash(&i, sizeof i, seed) >> 32) / 0x1p31 - 1);
    pm_scalar_store(dtype, jiggled, i, (pm_scalar){.f = pm_scalar_load(dtype, input->elements, i).f * factor});
  }
  input->elements = jiggled;
}

static void widen_slack(float *slack, const pm_held *result, const void *expected, const void *other) {
  pm_dtype dtype = result->node->dtype;
  for (int64_t i = 0; i < result->count; i++) {
    double moved = fabs(pm_element_at(dtype, other, i) - pm_element_at(dtype, expected, i));
    if (isfinite(moved)) slack[i] = fmaxf(slack[i], (float)moved);
  }
}

/* Where terms cancel, or a result is rounded, compared or sorted, a last bit of an input changes much. So a kernel may
 * be as far off as the reference itself moves when its inputs do, by less than the tolerance and in both directions. */
static void allow_for_conditioning(const evaluation *plain, const pm_trial *trial, double tolerance, float **slack) {
  enum { DRAWS = 8 };
  for (int draw = 0; draw < DRAWS; draw++) {
    evaluation other = prepare_evaluation(trial, plain->exact_rows);
    for (int i = 0; i < trial->inputs.count; i++) {
      jiggle(other.trial.arena, &other.trial.inputs.items[i], (draw % 2 ? tolerance : -tolerance) / 2,
             (uint64_t)i * DRAWS + (uint64_t)draw / 2);
    }
    pm_status status = pm_try(evaluate_results, &other);
    if (status != PM_OK && status != PM_ERROR_INPUT) pm_raise_again(status);
    for (int i = 0; status == PM_OK && i < trial->results.count; i++)
      widen_slack(slack[i], &trial->results.items[i], plain->results[i], other.results[i]);
    pm_arena_destroy(other.trial.arena);
  }
}

static bool may_round_in_pieces(const pm_trial *trial) {
  const pm_kernel *kernel = trial->kernel;
  return rounds_rows(kernel) && trial->segment->backend->gpu &&
         (works_in_half(trial) || kernel->anchor->dtype == PM_FLOAT16);
}

/* A GPU may round rows to int8 in pieces, with no zero point. That errs elsewhere than the reference's rounding, and
 * by up to twice as much. Short rows of results are too few to tell how much that is, so they count as one. */
static void allow_other_rounding(const evaluation *plain, const pm_trial *trial, float **slack) {
  enum { LEAST_ROW = 32, DEVIATIONS = 6 };
  evaluation other = prepare_evaluation(trial, !plain->exact_rows);
  evaluate_results(&other);
  for (int r = 0; r < trial->results.count; r++) {
    const pm_held *result = &trial->results.items[r];
    const pm_tuple *shape = &result->node->shape;
    int64_t row = shape->rank ? pm_index_evaluate(shape->at[shape->rank - 1], trial->symbols, NULL) : 0;
    if (row < LEAST_ROW) row = result->count;
    widen_slack(slack[r], result, plain->results[r], other.results[r]);
    for (float *first = slack[r]; first < slack[r] + result->count; first += row) {
      double squares = 0;
      for (int64_t i = 0; i < row; i++) squares += (double)first[i] * first[i];
      for (int64_t i = 0; i < row; i++) first[i] = (float)(2 * DEVIATIONS * sqrt(squares / (double)row));
    }
  }
  pm_arena_destroy(other.trial.arena);
}

/* Of several writes that replace one element, any may win. This finds them by adding up a one for each. */
static void allow_any_write(evaluation *plain, const pm_held *result, float *slack) {
  pm_node counting = *result->node;
  pm_node zeros = {PM_FILL, PM_INT32, counting.shape};
  pm_node ones = {PM_FILL, PM_INT32, counting.inputs[1]->shape, .as.scalar.i = 1};
  counting.inputs =
      pm_arena_copy(plain->trial.arena, counting.inputs, (size_t)counting.input_count * sizeof(pm_node *));
  counting.inputs[0] = &zeros;
  counting.inputs[1] = &ones;
  counting.dtype = PM_INT32;
  counting.as.scatter.op = PM_OP_ADD;
  pm_kernel kernel = *plain->trial.kernel;
  kernel.nodes.capacity = kernel.nodes.count; /* so that pushing copies the list */
  PM_PUSH(plain->trial.arena, &kernel.nodes, &counting);
  evaluation with_counting = *plain;
  with_counting.trial.kernel = &kernel;
  const int32_t *writes = evaluate_node(&with_counting, &counting);
  for (int64_t i = 0; i < result->count; i++) {
    if (writes[i] > 1) slack[i] = INFINITY;
  }
}

static void allow_unread_places(const pm_trial *trial, const pm_held *result, float *slack) {
  int64_t extents[PM_MAX_AXES], stride = 1;
  int axis = trial->kernel->anchor->as.sort.axis;
  pm_tuple_evaluate(&result->node->shape, trial->symbols, extents);
  for (int inner = axis + 1; inner < result->node->shape.rank; inner++) stride *= extents[inner];
  for (int64_t i = 0; i < result->count; i++) {
    if (i / stride % extents[axis] > trial->kernel->last_place) slack[i] = INFINITY;
  }
}

static void allow_subnormal_halves(const pm_trial *trial, float *const *slack) {
  for (int r = 0; r < trial->results.count; r++) {
    if (trial->stored.items[r]->representation.dtype != PM_FLOAT16) continue;
    for (int64_t i = 0; i < trial->results.items[r].count; i++) slack[r][i] = (float)SMALLEST_HALF;
  }
}

/* ---- The verdict ---- */

static pm_verdict compare_results(const evaluation *expected, double tolerance, float *const *slack) {
  const pm_trial *trial = &expected->trial;
  pm_verdict verdict = {.tolerance = tolerance};
  /* Back ends spread a NaN or an infinity differently, and whatever made it is the cause. */
  bool spoiled = pm_trial_non_finite_inputs(trial) & (PM_HAS_NAN | PM_HAS_INFINITY), saturates_mask = false;
  for (int i = 0; i < trial->results.count; i++) {
    const pm_held *result = &trial->results.items[i];
    pm_compared pair = {result->node->dtype, result->count, result->elements, expected->results[i]};
    pm_departure departure = pm_find_departure(&pair, (pm_leniency){tolerance, slack ? slack[i] : NULL, spoiled});
    saturates_mask |= departure.saturates_mask;
    if (departure.error > verdict.departure.error) verdict = (pm_verdict){NULL, tolerance, i, departure};
  }
  verdict.departure.saturates_mask = saturates_mask;
  return verdict;
}

static bool departs(pm_verdict verdict) { return verdict.departure.error > verdict.tolerance; }

static pm_verdict compare_leniently(const pm_trial *trial, evaluation *expected, pm_verdict strict) {
  float **slack = PM_NEW_ARRAY(expected->trial.arena, float *, trial->results.count);
  for (int i = 0; i < trial->results.count; i++)
    slack[i] = PM_NEW_ARRAY(expected->trial.arena, float, trial->results.items[i].count);
  const pm_kernel *kernel = trial->kernel;
  if (strict.departure.error < MOST_UNDERFLOW) allow_subnormal_halves(trial, slack);
  if (may_round_in_pieces(trial)) allow_other_rounding(expected, trial, slack);
  if (kernel->kind == PM_KERNEL_SORT) allow_unread_places(trial, trial->results.items, *slack);
  if (kernel->destination && kernel->combine == PM_OP_REPLACE) allow_any_write(expected, trial->results.items, *slack);
  pm_verdict verdict = compare_results(expected, strict.tolerance, slack);
  if (!departs(verdict)) return verdict;
  allow_for_conditioning(expected, trial, strict.tolerance, slack);
  pm_verdict lenient = compare_results(expected, strict.tolerance, slack);
  return departs(lenient) ? verdict : lenient;
}

static bool exceeds_half(pm_dtype dtype, const void *elements, int64_t count) {
  for (int64_t i = 0; pm_dtype_is_float(dtype) && i < count; i++) {
    double element = pm_scalar_load(dtype, elements, i).f;
    if (isfinite(element) && fabs(element) > LARGEST_HALF) return true;
  }
  return false;
}

/* A product rounds its operands to half on the way in. */
static bool has_operand_past_half(evaluation *expected) {
  const pm_kernel *kernel = expected->trial.kernel;
  for (int n = 0; pm_kernel_multiplies(kernel) && n < kernel->nodes.count; n++) {
    const pm_node *product = kernel->nodes.items[n];
    int operands = product->primitive != kernel->anchor->primitive ? 0 : product->primitive == PM_ATTENTION ? 3 : 2;
    for (int i = 0; i < operands; i++) {
      const pm_node *operand = product->inputs[i];
      int64_t count = pm_shape_count(&operand->shape, expected->trial.symbols);
      if (exceeds_half(operand->dtype, evaluate_node(expected, operand), count)) return true;
    }
  }
  return false;
}

static const char *name_fault(evaluation *expected, pm_verdict verdict) {
  const pm_departure *worst = &verdict.departure;
  const pm_value *value = expected->trial.stored.items[verdict.result];
  bool is_narrowed = value->representation.dtype == PM_FLOAT16;
  if (!isfinite(worst->expected)) return "mismatch";
  if (isfinite(worst->actual)) {
    bool is_rounding =
        fabs(worst->expected) < SMALLEST_NORMAL_HALF && fabs(worst->actual - worst->expected) <= SMALLEST_HALF;
    return is_narrowed && is_rounding ? "underflow" : "mismatch";
  }
  if (is_narrowed && fabs(worst->expected) > LARGEST_HALF) return "overflow";
  if (works_in_half(&expected->trial) && has_operand_past_half(expected)) return "overflow";
  return isnan(worst->actual) ? "nan" : "mismatch";
}

/* A model that was exported in half overflows on the reference too. */
static pm_verdict find_own_overflow(const pm_trial *trial, pm_verdict verdict) {
  bool computes = true;
  pm_expr_list exprs = pm_kernel_exprs(trial->arena, trial->kernel);
  for (int i = 0; i < exprs.count; i++) {
    const pm_expr *expr = exprs.items[i];
    computes &= expr->kind != PM_EXPR_SCALAR || !pm_dtype_is_float(expr->dtype) || expr->scalar.f != INFINITY;
  }
  for (int i = 0; computes && !pm_trial_non_finite_inputs(trial) && i < trial->results.count; i++) {
    const pm_held *result = &trial->results.items[i];
    if (result->node->dtype != PM_FLOAT16 || !(result->non_finite & PM_HAS_INFINITY)) continue;
    pm_departure first = {.actual = INFINITY, .expected = INFINITY};
    for (int64_t at = result->count - 1; at >= 0; at--) {
      if (pm_element_at(PM_FLOAT16, result->elements, at) != INFINITY) continue;
      first.position = at;
      first.count++;
    }
    return (pm_verdict){"overflow", verdict.tolerance, i, first};
  }
  return verdict;
}

pm_verdict pm_trial_judge(const pm_trial *trial, double tolerance) {
  if (tolerance == 0) tolerance = usual_tolerance(trial);
  /* A back end may leave rows more precise than int8, as GPUs do. */
  evaluation expected = prepare_evaluation(trial, trial->segment->backend->gpu);
  evaluate_results(&expected);
  pm_verdict verdict = compare_results(&expected, tolerance, NULL);
  if (departs(verdict) && rounds_rows(trial->kernel)) {
    evaluation other = prepare_evaluation(trial, !expected.exact_rows);
    evaluate_results(&other);
    pm_verdict second = compare_results(&other, tolerance, NULL);
    if (second.departure.error < verdict.departure.error) expected = other, verdict = second;
  }
  if (departs(verdict)) verdict = compare_leniently(trial, &expected, verdict);
  if (!departs(verdict)) return find_own_overflow(trial, verdict);
  verdict.fault = name_fault(&expected, verdict);
  return verdict;
}
