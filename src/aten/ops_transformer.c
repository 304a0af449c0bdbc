/* The fused ops that nn.MultiheadAttention and nn.TransformerEncoderLayer call at inference, and attention's kernels.
 */
#include "aten/formula.h"

/* The second result is each row's log-sum-exp. Only training reads it, so it is seldom computed. */
static pm_aten_value evaluate_attention_and_sums(const pm_call *call) {
  pm_call wide = pm_call_with_node(call, "q", pm_aten_widen(pm_arg_self(call)));
  return pm_formula(&wide,
                    "groups = unflatten.int(q, 1, [sym_size.int(key, 1), -1]);"
                    "scores = flatten.using_ints(matmul(groups, unsqueeze(mT(type_as(key, q)), 2)), 1, 2);"
                    "scores = scores * (scale == None ? sym_size.int(q, -1) ** -0.5 : scale);"
                    "scores = attn_mask == None ? scores : scores + attn_mask;"
                    "sums = logsumexp(is_causal ? (tril(ones_like(scores, bool)) ? scores : -inf) : scores, -1);"
                    "[scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, scale, True),"
                    " sums == -inf ? 0 : sums]");
}

/* Projects `input` by a third of the packed weights, to [batch, heads, length, depth]. */
static pm_aten_value heads_of(const pm_call *call, const char *input, int third) {
  pm_call part = pm_call_with(call, "x", pm_arg(call, input));
  part = pm_call_with(&part, "start", pm_aten_of_size(pm_index_scale(pm_arg_size(call, "embed_dim"), third)));
  return pm_formula(&part,
                    "y = linear(x, narrow(qkv_weight, 0, start, embed_dim), narrow(qkv_bias, 0, start, embed_dim));"
                    "transpose.int(unflatten.int(y, -1, [num_head, -1]), 1, 2)");
}

/* Any mask counts as bool, and hides where it is true. One of type 1 is [batch, keys]. */
static pm_aten_value evaluate_multi_head(const pm_call *call) {
  pm_call heads = pm_call_with(call, "q", heads_of(call, "query", 0));
  heads = pm_call_with(&heads, "k", heads_of(call, "key", 1));
  heads = pm_call_with(&heads, "v", heads_of(call, "value", 2));
  return pm_formula(
      &heads,
      "scores = matmul(q, mT(k)) * (embed_dim / num_head) ** -0.5;"
      "of_keys = mask == None ? False : dim(mask) == 2 & (mask_type == None ? True : mask_type == 1);"
      "mask = of_keys ? unsqueeze(unsqueeze(mask, 1), 1) : mask;"
      "weights = softmax.int(mask == None ? scores : masked_fill.Scalar(scores, mask, -inf), -1);"
      "y = linear(flatten.using_ints(transpose.int(matmul(weights, v), 1, 2), 2), proj_weight, proj_bias);"
      "[y, need_weights ? (average_attn_weights ? mean.dim(weights, 1) : weights) : new_empty(y, [0])]");
}

#define FIRST_NORM(x) "layer_norm(" x ", [embed_dim], norm_weight_1, norm_bias_1, eps)"
#define SECOND_NORM(x) "layer_norm(" x ", [embed_dim], norm_weight_2, norm_bias_2, eps)"

static pm_aten_value evaluate_encoder_layer(const pm_call *call) {
  pm_aten_value attended = pm_formula(call, "x = norm_first ? " FIRST_NORM("src") " : src;"
    "_native_multi_head_attention(x, x, x, embed_dim, num_heads, qkv_weight, qkv_bias, proj_weight, proj_bias,"
    " mask, False, False, mask_type)");
  pm_call rest = pm_call_with(call, "attended", attended.items[0]);
  return pm_formula(&rest, "x = norm_first ? src + attended : " FIRST_NORM("src + attended") ";"
    "y = linear(norm_first ? " SECOND_NORM("x") " : x, ffn_weight_1, ffn_bias_1);"
    "y = x + linear(use_gelu ? gelu(y) : relu(y), ffn_weight_2, ffn_bias_2);"
    "norm_first ? y : " SECOND_NORM("y"));
}

/* Rows up to offs[0] meet the first matrix, those up to offs[1] the second, and any after the last give zeros. No size
 * may depend on the offsets, so each row reads its matrix by index, which the fuser does inside the sum's loads. */
static pm_aten_value evaluate_grouped_product(const pm_call *call) {
  if (pm_arg_node(call, "mat2")->shape.rank != 3 || pm_arg_self(call)->shape.rank != 3 - pm_arg_given(call, "offs")) {
    pm_raise(PM_ERROR_UNSUPPORTED, "only groups of rows are supported");
  }
  if (pm_arg_given(call, "bias")) pm_raise(PM_ERROR_UNSUPPORTED, "a bias is not supported");
  if (!pm_arg_given(call, "offs")) return pm_formula(call, "_to_copy(bmm(self, mat2), out_dtype)");
  pm_call grouped = pm_call_with(
      call, "y",
      pm_wide_formula(call,
                      "last = sym_size.int(mat2, 0) - 1;"
                      "group = sum.dim_IntList(unsqueeze(arange(sym_size.int(self, 0)), 1) >= offs, 1);"
                      "y = sum.dim_IntList(unsqueeze(self, 1) * index_select(mT(mat2), 0, clamp_max(group, last)), -1);"
                      "unsqueeze(group, 1) > last ? 0 : y"));
  return pm_formula(&grouped, "_to_copy(y, out_dtype)");
}

#define PROJECTIONS "qkv_weight, qkv_bias, proj_weight, proj_bias"

const pm_aten_op pm_transformer_ops[] = {
    {"_scaled_dot_product_flash_attention_for_cpu",
     "query, key, value, dropout_p=0, is_causal=False, attn_mask=None, scale=None",
     .evaluate = evaluate_attention_and_sums},
    {"_native_multi_head_attention",
     "query, key, value, embed_dim, num_head, " PROJECTIONS
     ", mask=None, need_weights=True, average_attn_weights=True, mask_type=None",
     .evaluate = evaluate_multi_head},
    {"_transformer_encoder_layer_fwd",
     "src, embed_dim, num_heads, " PROJECTIONS ", use_gelu, norm_first, eps, norm_weight_1, norm_bias_1, "
     "norm_weight_2, norm_bias_2, ffn_weight_1, ffn_bias_1, ffn_weight_2, ffn_bias_2, mask=None, mask_type=None",
     .evaluate = evaluate_encoder_layer},
    {"_grouped_mm", "self, mat2, offs=None, bias=None, out_dtype=None", .evaluate = evaluate_grouped_product},
    {0},
};

/* The transformers package wraps each mixture of experts in an op of its own. */
const pm_aten_op pm_package_ops[] = {
    {"transformers.grouped_mm_fallback.default", "input, weight, offs", .formula = "_grouped_mm(input, weight, offs)"},
    {0},
};
