/* What the parts of the .pt2 reader share while they turn one program into one method. */
#ifndef PM_FORMATS_PT2_PROGRAM_H
#define PM_FORMATS_PT2_PROGRAM_H

#include "aten/aten.h"
#include "base/limits.h"
#include "formats/pt2_json.h"
#include "formats/pt2_zip.h"

typedef struct pm_pt2_weight pm_pt2_weight;

typedef struct pm_pt2_archive {
  pm_graph *graph;
  pm_arena *scratch;
  pm_zip *zip;
  const char *root; /* the folder that holds everything, with its slash */
  pm_aten *aten;
  const pm_cancel *cancel;
  pm_json_tally json;
  PM_LIST(pm_pt2_weight *) weights; /* of every program */
} pm_pt2_archive;

typedef struct pm_pt2_program {
  pm_pt2_archive *archive;
  const char *name; /* in the archive's paths */
  json_object *document;
  pm_method *method;
  json_object *weight_config, *constant_config;
  pm_table weights_by_layout, weights_by_name; /* to a pm_pt2_weight */
  pm_table symbols;                            /* "s0" to a pm_aten_value */
  pm_table sources;                            /* an argument's path, such as "x_0" for x[0], to a pm_aten_value */
  bool autocasts;                              /* some enabled autocast block is around the current node */
  bool doubts_records; /* the current node has read a tensor whose record is wrong, so its results' may be too */
} pm_pt2_program;

/* The named values of one graph. Subgraphs use the same names again, so each has its own. */
typedef struct pm_pt2_scope {
  pm_pt2_program *program;
  json_object *graph;
  pm_table values;
} pm_pt2_scope;

/* ---- pt2_signature.c: inputs and outputs ---- */

/* Fills the program's method, which is the graph's newest. */
void pm_pt2_lower_program(pm_pt2_program *program);

/* ---- pt2_graph.c: nodes ---- */

/* Raises one error that lists every op of these programs that can't be lowered. */
void pm_pt2_check_ops(pm_pt2_archive *archive, const pm_pt2_program *programs, int count);
void pm_pt2_lower_nodes(pm_pt2_scope *scope);

/* ---- pt2_values.c: named values ---- */

pm_pt2_scope pm_pt2_open_scope(pm_pt2_program *program, json_object *graph);
/* `argument` is the schema's Argument. Binding checks a tensor against the graph's record of it. */
void pm_pt2_bind(pm_pt2_scope *scope, json_object *argument, pm_aten_value value);
/* With PM_PT2_DOUBTED, a wrong record is no error, and neither are those of the tensors computed from that one. */
typedef enum pm_pt2_check { PM_PT2_NOW, PM_PT2_WHEN_USED, PM_PT2_DOUBTED } pm_pt2_check;
void pm_pt2_bind_checking(pm_pt2_scope *scope, json_object *argument, pm_aten_value value, pm_pt2_check check);
pm_aten_value pm_pt2_value(pm_pt2_scope *scope, json_object *argument);
pm_aten_value pm_pt2_lookup(pm_pt2_scope *scope, const char *name);
/* The name of the one value that `argument` refers to, or NULL. */
const char *pm_pt2_value_name(json_object *argument);
void pm_pt2_require_list(pm_aten_value value, int count);

/* ---- pt2_weights.c: parameters, buffers and constants ---- */

/* `traced` is the graph's own description of the tensor, or NULL. */
pm_aten_tensor *pm_pt2_load_weight(pm_pt2_program *program, const char *name, json_object *traced);
/* Once all programs are lowered, makes a state of each weight that one of them writes. */
void pm_pt2_make_states(pm_pt2_archive *archive);

/* ---- pt2_sizes.c: symbols and guards ---- */

/* Makes the symbols of the graph's inputs. */
void pm_pt2_declare_symbols(pm_pt2_program *program, json_object *graph);
pm_tuple pm_pt2_shape(pm_pt2_program *program, json_object *tensor_meta);
/* Whether one of the sizes brings in a symbol that nothing has set. */
bool pm_pt2_has_new_symbol(pm_pt2_program *program, json_object *tensor_meta);
/* If `size`, as the archive records it, is a new symbol, that stands for `value` from now on. An integer that is known
 * only at run time is held to the symbol's range. */
void pm_pt2_learn_symbol(pm_pt2_program *program, json_object *size, pm_aten_value value);
/* Call it once the sources are known. */
void pm_pt2_add_guards(pm_pt2_program *program);

/* ---- pt2_expression.c ---- */

/* Evaluates a size in sympy's constructor notation, or a guard in Python. Raises PM_ERROR_UNSUPPORTED if it can't. */
pm_aten_value pm_pt2_evaluate(pm_pt2_program *program, const char *text);

#endif
