/* Loss functions, which models compute at inference to score or rank. */
#include "aten/formula.h"

/* Ends a formula whose step `loss` has the loss of each element. */
#define REDUCED "reduction == 0 ? loss : reduction == 1 ? mean(loss) : sum(loss)"

/* The steps up to `loss` and `total`, for classes along `axis`. An ignored target counts for nothing. */
#define CLASS_LOSSES(scores)                                                                     \
  "counted = target != ignore_index; class = counted ? to.dtype(target, int64) : 0;"             \
  "weights = counted ? (weight == None ? ones_like(class) : index.Tensor(weight, [class])) : 0;" \
  "picked = gather(" scores                                                                      \
  ", axis, reshape(class, shape));"                                                              \
  "loss = counted ? -reshape_as(picked, class) * weights : 0; total = type_as(sum(weights), picked);"
#define WEIGHTED_REDUCED "reduction == 0 ? loss : reduction == 1 ? sum(loss) / total : sum(loss)"

/* Adds the classes' `axis`, the scores' `shape` with one class, and `spread`, the weights laid along that axis. */
static pm_call with_classes(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  pm_aten_require_rank(x, 1, PM_MAX_AXES);
  int axis = x->shape.rank > 1;
  pm_aten_value *shape = PM_NEW_ARRAY(call->aten->arena, pm_aten_value, x->shape.rank);
  for (int i = 0; i < x->shape.rank; i++) {
    shape[i] = i == axis ? pm_aten_of_int(call->aten, 1) : pm_aten_of_size(x->shape.at[i]);
  }
  pm_call extended = pm_call_with(call, "axis", pm_aten_of_int(call->aten, axis));
  extended = pm_call_with(&extended, "shape", pm_aten_of_list(shape, x->shape.rank));
  if (!pm_arg_given(call, "weight")) return pm_call_with(&extended, "spread", pm_aten_of_int(call->aten, 1));
  return pm_call_with_node(&extended, "spread", pm_aten_extend_rank(pm_arg_node(call, "weight"), x->shape.rank - axis));
}

static pm_aten_value evaluate_likelihood_and_weight(const pm_call *call) {
  pm_call extended = with_classes(call);
  return pm_wide_formula(&extended,
                         CLASS_LOSSES("self") "[" WEIGHTED_REDUCED
                                              ", reduction == 0 & dim(self) > 1 ? zeros_like(total) : total]");
}

static pm_aten_value evaluate_likelihood(const pm_call *call) { return evaluate_likelihood_and_weight(call).items[0]; }

#define LOGARITHMS "logs = log_softmax.int(self, axis); even = label_smoothing / sym_size.int(self, axis);"

static pm_aten_value evaluate_cross_entropy(const pm_call *call) {
  pm_call extended = with_classes(call);
  if (pm_dtype_is_float(pm_arg_node(call, "target")->dtype)) {
    return pm_wide_formula(
        &extended,
        LOGARITHMS "loss = -sum.dim_IntList(logs * (target * (1 - label_smoothing) + even) * spread, axis);" REDUCED);
  }
  return pm_wide_formula(&extended, LOGARITHMS CLASS_LOSSES("logs")
                         "loss = label_smoothing == 0 ? loss : (1 - label_smoothing) * loss -"
                         "(counted ? sum.dim_IntList(logs * spread, axis) * even : 0);" WEIGHTED_REDUCED);
}

/* PyTorch rounds the exponential to the input's dtype, in which it may overflow. */
static pm_aten_value evaluate_soft_margin(const pm_call *call) {
  pm_call rounded = pm_call_with(call, "powers", pm_wide_formula(call, "exp(-self * target)"));
  return pm_formula(&rounded, "loss = log1p(powers);" REDUCED);
}

#define CLASSES "self, target, weight=None, reduction=1, ignore_index=-100"
/* For [batch, classes] or [classes]. */
#define CLASS_NUMBERS "count = sym_size.int(atleast_1d(self), -1); classes = arange(count);"
/* The labels that count are those before the first negative one. */
#define MULTILABEL                                                                                                 \
  CLASS_NUMBERS                                                                                                    \
  "x = atleast_1d(self); labels = atleast_1d(target); listed = cumsum(labels < 0, -1) == 0;"                       \
  "labels = listed ? labels : 0; chosen = scatter_add(zeros_like(labels), -1, labels, type_as(listed, labels)) > " \
  "0;"                                                                                                             \
  "margins = relu(1 - unsqueeze(gather(x, -1, labels), -1) + unsqueeze(x, -2));"                                   \
  "pairs = unsqueeze(listed, -1) & unsqueeze(logical_not(chosen), -2);"                                            \
  "loss = sum.dim_IntList(pairs ? margins : 0, [-2, -1]) / count;"

const pm_aten_op pm_loss_ops[] = {
    {"mse_loss", "self, target, reduction=1", .wide_formula = "loss = square(self - target);" REDUCED},
    {"l1_loss", "self, target, reduction=1", .wide_formula = "loss = abs(self - target);" REDUCED},
    {"smooth_l1_loss", "self, target, reduction=1, beta=1",
     .wide_formula =
         "gap = abs(self - target); loss = gap < beta ? 0.5 * gap * gap / beta : gap - 0.5 * beta;" REDUCED},
    {"huber_loss", "self, target, reduction=1, delta=1",
     .wide_formula =
         "gap = abs(self - target); loss = gap < delta ? 0.5 * gap * gap : delta * (gap - 0.5 * delta);" REDUCED},
    {"binary_cross_entropy", "self, target, weight=None, reduction=1",
     .wide_formula = "loss = (target - 1) * clamp_min(log1p(-self), -100) - target * clamp_min(log(self), -100);"
                     "loss = weight == None ? loss : loss * weight;" REDUCED},
    {"binary_cross_entropy_with_logits", "self, target, weight=None, pos_weight=None, reduction=1",
     .wide_formula = "boost = pos_weight == None ? 1 : (pos_weight - 1) * target + 1;"
                     "loss = (1 - target) * self - boost * log_sigmoid(self);"
                     "loss = weight == None ? loss : loss * weight;" REDUCED},
    {"kl_div", "self, target, reduction=1, log_target=False",
     .wide_formula =
         "loss = log_target ? exp(target) * (target - self) : xlogy.Tensor(target, target) - target * self;" REDUCED},
    {"soft_margin_loss", "self, target, reduction=1", .evaluate = evaluate_soft_margin},
    {"poisson_nll_loss", "input, target, log_input, full, eps, reduction",
     .wide_formula = "loss = log_input ? exp(input) - target * input : input - target * log(input + eps);"
                     "stirling = target * log(target) - target + 0.5 * log(2 * pi * target);"
                     "loss = full ? loss + (target <= 1 ? 0 : stirling) : loss;" REDUCED},
    {"hinge_embedding_loss", "self, target, margin=1, reduction=1",
     .wide_formula = "loss = (target != 1 ? relu(margin - self) : 0) + (target != -1 ? self : 0);" REDUCED},
    {"margin_ranking_loss", "input1, input2, target, margin=0, reduction=1",
     .wide_formula = "loss = relu(margin * 1.0 - target * (input1 - input2));" REDUCED},
    {"cosine_embedding_loss", "input1, input2, target, margin=0, reduction=1",
     .wide_formula = "tiny = 10.0 ** -12; a = sum.dim_IntList(input1 * input1, -1) + tiny;"
                     "b = sum.dim_IntList(input2 * input2, -1) + tiny;"
                     "cosine = sum.dim_IntList(input1 * input2, -1) / sqrt(a * b);"
                     "loss = target == 1 ? 1 - cosine : target == -1 ? relu(cosine - margin) : 0;" REDUCED},
    {"triplet_margin_loss", "anchor, positive, negative, margin=1, p=2, eps=1/1000000, swap=False, reduction=1",
     .formula = "far = pairwise_distance(anchor, negative, p, eps);"
                "far = swap ? minimum(far, pairwise_distance(positive, negative, p, eps)) : far;"
                "loss = relu(margin + pairwise_distance(anchor, positive, p, eps) - far);" REDUCED},
    {"multi_margin_loss", "self, target, p=1, margin=1, weight=None, reduction=1",
     .wide_formula = CLASS_NUMBERS
     "x = atleast_2d(self); class = reshape(target, [sym_size.int(x, 0), 1]);"
     "margins = relu(margin - gather(x, 1, class) + x) ** p;"
     "margins = weight == None ? margins : margins * index.Tensor(atleast_1d(weight), [class]);"
     "loss = reshape_as(sum.dim_IntList(classes == class ? 0 : margins, 1) / count, target);" REDUCED},
    {"multilabel_margin_loss", "self, target, reduction=1", .wide_formula = MULTILABEL REDUCED},
    {"multilabel_margin_loss_forward", "self, target, reduction",
     .wide_formula = MULTILABEL "[" REDUCED ", reshape_as(type_as(chosen, x), target)]"},
    {"nll_loss nll_loss2d nll_loss_nd", CLASSES, .evaluate = evaluate_likelihood},
    {"nll_loss_forward nll_loss2d_forward", CLASSES, .evaluate = evaluate_likelihood_and_weight},
    {"cross_entropy_loss", CLASSES ", label_smoothing=0", .evaluate = evaluate_cross_entropy},
    {0},
};
