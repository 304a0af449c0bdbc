#include "inputs.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "elements.h"
#include "process.h"

static void print_size_range(FILE *text, int64_t least, int64_t most) {
  fprintf(text, "%" PRId64, least);
  if (most == INT64_MAX) {
    fputs(" or more", text);
  } else if (most != least) {
    fprintf(text, " to %" PRId64, most);
  }
}

/* Ends with a line for each input that the method takes. */
static _Noreturn void fail_with_signature(const job *opened, char *problem) {
  char *signature;
  size_t length;
  FILE *text = open_memstream(&signature, &length);
  if (!text) fail("%s", problem);
  for (int i = 0; i < opened->method.input_count; i++) {
    const pm_tensor_info *info = &opened->input_infos[i];
    fprintf(text, "\n  %s: %s [", info->name, pm_dtype_name(info->dtype));
    for (int axis = 0; axis < info->rank; axis++) {
      fputs(axis ? ", " : "", text);
      print_size_range(text, info->min_shape[axis], info->max_shape[axis]);
    }
    fputc(']', text);
  }
  fclose(text);
  fail("%s\n%s takes%s%s", problem, opened->method.name, length ? ":" : " no inputs", signature);
}

static const char *plural(int count) { return count == 1 ? "" : "s"; }

static bool exists(const char *path) { return access(path, F_OK) == 0; }

/* The input that NAME=FILE names, or -1 if the operand is a path, which may hold '=' too. */
static int named_input(const job *opened, const char *operand) {
  size_t length = strcspn(operand, "=/");
  if (operand[length] != '=' || (exists(operand) && !exists(operand + length + 1))) return -1;
  for (int i = 0; i < opened->method.input_count; i++) {
    /* torch.export puts the names of arguments in lower case. */
    const char *name = opened->input_infos[i].name;
    if (strlen(name) == length && strncasecmp(name, operand, length) == 0) return i;
  }
  if (exists(operand)) return -1;
  fail_with_signature(opened,
                      format_string("there is no input named '%.*s', and no file %s", (int)length, operand, operand));
}

/* NumPy has no bfloat16, so float32 stands in for it, as it does in the outputs. */
static void narrow_to_bfloat16(job *opened, int input) {
  pm_tensor *floats = opened->inputs[input];
  check(pm_tensor_create(opened->device, PM_ON_HOST, PM_BFLOAT16, pm_tensor_rank(floats), pm_tensor_shape(floats),
                         &opened->inputs[input]));
  if (round_to_bfloat16(floats, opened->inputs[input])) {
    remark("input '%s' was rounded from float32 to bfloat16", opened->input_infos[input].name);
  }
  pm_tensor_release(floats);
}

static void load_input(job *opened, int input, const char *path) {
  const pm_tensor_info *info = &opened->input_infos[input];
  if (opened->inputs[input]) fail_usage("input '%s' is given twice", info->name);
  if (pm_tensor_load_npy(opened->device, path, &opened->inputs[input]) != PM_OK) {
    fail("input '%s': %s", info->name, pm_error_message());
  }
  if (info->dtype == PM_BFLOAT16 && pm_tensor_dtype(opened->inputs[input]) == PM_FLOAT32) {
    narrow_to_bfloat16(opened, input);
  }
}

void inputs_load(job *opened, const char *const *operands, int count) {
  int expected = opened->method.input_count;
  if (count > expected) {
    fail_with_signature(opened, format_string("expected %d input%s, got %d", expected, plural(expected), count));
  }
  const char **paths = allocate((size_t)count, sizeof(const char *));
  int path_count = 0;
  for (int i = 0; i < count; i++) {
    int input = named_input(opened, operands[i]);
    if (input < 0) {
      paths[path_count++] = operands[i];
    } else {
      load_input(opened, input, strchr(operands[i], '=') + 1);
    }
  }
  for (int input = 0, next = 0; next < path_count; input++) {
    if (!opened->inputs[input]) load_input(opened, input, paths[next++]);
  }
  free(paths);
}

void inputs_require_all(const job *opened) {
  int expected = opened->method.input_count, given = 0;
  for (int i = 0; i < expected; i++) given += opened->inputs[i] != NULL;
  for (int i = 0; i < expected; i++) {
    if (opened->inputs[i]) continue;
    fail_with_signature(opened, format_string("input '%s' is missing: expected %d input%s, got %d",
                                              opened->input_infos[i].name, expected, plural(expected), given));
  }
}

/* Returns what the tensor now holds. Zero is the one index that every table has, but a mask should hide nothing. */
static const char *fill(pm_tensor *tensor, const pm_tensor_info *info, uint64_t seed) {
  if (info->dtype >= PM_FLOAT16) {
    fill_with_random_floats(tensor, seed);
    return "random floats";
  }
  if (info->dtype != PM_BOOL && !strstr(info->name, "mask")) return "zeros";
  fill_with_ones(tensor);
  return "ones";
}

void inputs_make_up(job *opened) {
  for (int i = 0; i < opened->method.input_count; i++) {
    const pm_tensor_info *info = &opened->input_infos[i];
    if (opened->inputs[i]) continue;
    check(
        pm_tensor_create(opened->device, PM_ON_HOST, info->dtype, info->rank, info->example_shape, &opened->inputs[i]));
    remark("input '%s' is made up of %s", info->name, fill(opened->inputs[i], info, (uint64_t)i));
  }
}
