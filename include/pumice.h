/* Pumice runs exported PyTorch models on Vulkan GPUs and on the CPU.
 *
 * Open a device, load a model on it, make a context, and run. Release handles in the opposite order: contexts before
 * their model, and models and tensors before their device. Every release function accepts NULL.
 *
 * Devices and models may be shared between threads. A context serves one thread at a time.
 * The library never prints, exits or aborts. */
#ifndef PUMICE_H
#define PUMICE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(_WIN32) && defined(PM_BUILDING_LIBRARY)
#define PM_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define PM_API __attribute__((visibility("default")))
#else
#define PM_API
#endif

#define PM_VERSION "0.1.0"
#define PM_MAX_RANK 8

typedef struct pm_device pm_device;
typedef struct pm_model pm_model;
typedef struct pm_context pm_context;
typedef struct pm_tensor pm_tensor;
typedef struct pm_report pm_report;

/* The version of the library in use, which may be newer than the header's PM_VERSION. */
PM_API const char *pm_version(void);

/* ---- Errors ---- */

typedef enum pm_status {
  PM_OK = 0,
  PM_ERROR_ARGUMENT = 1,    /* a wrong option or argument */
  PM_ERROR_FILE = 2,        /* a file can't be read or written */
  PM_ERROR_FORMAT = 3,      /* a file is damaged, or of another kind */
  PM_ERROR_UNSUPPORTED = 4, /* a valid model needs something that Pumice lacks */
  PM_ERROR_INPUT = 5,       /* a call's tensors don't suit the model */
  PM_ERROR_MEMORY = 6,
  PM_ERROR_DEVICE = 7, /* the device is missing, lost or failing */
  PM_ERROR_CANCELLED = 8,
  PM_ERROR_INTERNAL = 9,  /* a bug in Pumice */
  PM_ERROR_STATE = 10,    /* a call failed in mid-run, and the state must be reset or restored */
  PM_ERROR_CUSTOM_OP = 11 /* a custom op reported a failure */
} pm_status;

/* Why this thread's last failed call failed. The text lasts until the thread's next call into the library. */
PM_API const char *pm_error_message(void);

/* ---- What the caller can supply ---- */

/* Both functions may be called from several threads at once. `allocate` aligns as malloc does, or returns NULL. */
typedef struct pm_allocator {
  void *(*allocate)(void *user, size_t bytes);
  void (*release)(void *user, void *memory);
  void *user;
} pm_allocator;

/* Polled during a load or a run, on the calling thread. Returning true ends it with PM_ERROR_CANCELLED. */
typedef struct pm_cancel {
  bool (*requested)(void *user);
  void *user;
} pm_cancel;

/* Structs that begin with `size` can grow. Set `size` to their sizeof and zero the rest, which means the defaults:
 *     pm_device_options options = {.size = sizeof options, .name = "cpu"};
 * NULL in place of options means the defaults too. A later release adds members only past the earlier sizeof, and never
 * in its padding, which a caller need not clear. */

/* ---- Reports ---- */

/* A report is a JSON document. */
PM_API const char *pm_report_json(const pm_report *report);
PM_API void pm_report_release(pm_report *report);

/* ---- Devices ---- */

typedef struct pm_device_options {
  size_t size;
  const char *name;              /* "auto" (the default), "cpu", "vulkan", "vulkan:N" or "reference" */
  const char *limits;            /* "native" (the default), "minimum" (Vulkan 1.1's), or a saved list of devices */
  const char *cache_dir;         /* where compiled kernels and pm_tune's profiles are kept; NULL keeps none */
  const pm_allocator *allocator; /* copied, and used for everything made on this device; NULL is malloc */
  int threads;                   /* CPU threads; 0 is one for each core that the process may use */
  uint64_t cache_bytes;          /* the most that compiled kernels may take of `cache_dir`; 0 is 256 MiB */
  /* A GPU's driver finishes opening it on another thread, while the first model is read and planned. If that fails,
   * every load and every tensor on the device does. */
  bool in_background;
} pm_device_options;

PM_API pm_status pm_device_open(const pm_device_options *options, pm_device **out_device);
PM_API void pm_device_release(pm_device *device);
/* The name that opens this device again, such as "vulkan:0". */
PM_API const char *pm_device_name(const pm_device *device);
/* The hardware, for people to read. */
PM_API const char *pm_device_description(const pm_device *device);
/* The allocator that the device was opened with, or one over malloc. It lasts as long as the device. */
PM_API const pm_allocator *pm_device_allocator(const pm_device *device);
/* Reports every device with its features and limits, and what is off and why. `allocator` may be NULL. */
PM_API pm_status pm_list_devices(const pm_allocator *allocator, pm_report **out_report);
/* The same, with what pm_tune measured. Of the options, only `cache_dir` and `allocator` count. With the path of a file
 * that holds this report as its `limits`, another machine plans models as this one's GPU would. */
PM_API pm_status pm_describe_devices(const pm_device_options *options, pm_report **out_report);

typedef struct pm_tune_options {
  size_t size;
  double seconds; /* no measurement starts after this long; 0 is 30 */
  pm_cancel cancel;
} pm_tune_options;

/* Measures a GPU, and reports the results. They are saved in the device's `cache_dir`, where devices that are opened
 * later find them. */
PM_API pm_status pm_tune(const pm_device_options *device, const pm_tune_options *options, pm_report **out_report);

/* ---- Tensors ---- */

typedef enum pm_dtype {
  PM_BOOL = 0, /* one byte, 0 or 1 */
  PM_UINT8 = 1,
  PM_INT8 = 2,
  PM_INT16 = 3,
  PM_INT32 = 4,
  PM_INT64 = 5,
  PM_FLOAT16 = 6,
  PM_BFLOAT16 = 7,
  PM_FLOAT32 = 8,
  PM_FLOAT64 = 9
} pm_dtype;

/* PyTorch's name, such as "float32", and the bytes of one element. NULL and 0 for a value that is no dtype. */
PM_API const char *pm_dtype_name(pm_dtype dtype);
PM_API size_t pm_dtype_size(pm_dtype dtype);

/* On the cpu and reference devices, device memory is host memory. */
typedef enum pm_location { PM_ON_HOST = 0, PM_ON_DEVICE = 1 } pm_location;

/* Tensors are dense and row-major. A new one holds zeros. */
PM_API pm_status pm_tensor_create(pm_device *device, pm_location location, pm_dtype dtype, int rank,
                                  const int64_t *shape, pm_tensor **out_tensor);
/* A host tensor over the caller's memory, which must be aligned for the dtype and outlive the tensor. */
PM_API pm_status pm_tensor_wrap(pm_device *device, pm_dtype dtype, int rank, const int64_t *shape, void *data,
                                pm_tensor **out_tensor);
/* A host tensor from a NumPy .npy file of any version, byte order and axis order. */
PM_API pm_status pm_tensor_load_npy(pm_device *device, const char *path, pm_tensor **out_tensor);
/* NumPy has no bfloat16, so that is saved as float32. */
PM_API pm_status pm_tensor_save_npy(const pm_tensor *tensor, const char *path);
PM_API void pm_tensor_release(pm_tensor *tensor);

PM_API pm_dtype pm_tensor_dtype(const pm_tensor *tensor);
PM_API int pm_tensor_rank(const pm_tensor *tensor);
PM_API const int64_t *pm_tensor_shape(const pm_tensor *tensor);
PM_API size_t pm_tensor_bytes(const pm_tensor *tensor);
/* The elements, or NULL if they are in a GPU's memory. */
PM_API void *pm_tensor_data(const pm_tensor *tensor);
/* Copy all the elements in or out, wherever the tensor is. `bytes` must equal pm_tensor_bytes. */
PM_API pm_status pm_tensor_write(pm_tensor *tensor, const void *data, size_t bytes);
PM_API pm_status pm_tensor_read(const pm_tensor *tensor, void *data, size_t bytes);

/* ---- Models ---- */

typedef enum pm_precision {
  PM_PRECISION_DEFAULT = 0, /* on a GPU, what a .pum file asks for; otherwise fp32 */
  PM_PRECISION_FP32 = 1,    /* keep the exported types */
  PM_PRECISION_FP16 = 2     /* store floats in half; inputs and outputs keep their types, and sums stay in fp32 */
} pm_precision;

typedef enum pm_storage {
  PM_STORAGE_AUTO = 0,
  PM_STORAGE_BUFFER = 1,
  PM_STORAGE_TEXTURE = 2, /* wherever it is legal */
  PM_STORAGE_RANDOM = 3   /* any legal choice, drawn from `storage_seed`; for tests */
} pm_storage;

/* What a custom op is given. The tensors are on the host, and last only during the call. */
typedef struct pm_custom_call {
  size_t size;
  int input_count, output_count;
  /* The arguments that the export recorded, in order. A number has no axes and a list of numbers one, as bool, int64 or
   * float64. A string is uint8, with its zero. A list of tensors repeats its name, and None is left out. */
  const char *const *input_names;
  const pm_tensor *const *inputs;
  pm_tensor *const *outputs; /* to be filled, in the dtypes and shapes that the export recorded */
} pm_custom_call;

typedef struct pm_custom_op {
  const char *name; /* "mylib.blur" for every overload, or "mylib.blur.default" for one */
  /* Returns NULL, or else why it failed. It must not change its inputs. Contexts call it from their own threads. */
  const char *(*run)(void *user, const pm_custom_call *call);
  void *user;
} pm_custom_op;

typedef struct pm_model_options {
  size_t size;
  pm_precision precision;
  pm_storage storage;
  uint64_t storage_seed;
  const char *cpu_ops; /* ATen names to keep off the GPU, between commas: "aten.index.Tensor,aten.gelu" */
  const char *disable; /* optimisations to turn off, between commas; for finding faults */
  pm_cancel cancel;
  const pm_custom_op *custom_ops; /* copied; one may stand in for an op that Pumice has */
  int custom_op_count;
  bool require_gpu; /* it is an error for any node to run on the CPU */
  bool repeatable;  /* a GPU applies writes by index in a fixed order, so equal calls give equal bits; it is slower */
  /* Module paths, between commas, whose values and weights stay in fp32 under fp16: "head,layers.*.mlp". */
  const char *keep_fp32;
} pm_model_options;

/* Loads a .pum, .pt2 or .pte file. It is mapped, and must not change while the model lives. */
PM_API pm_status pm_model_load(pm_device *device, const char *path, const pm_model_options *options,
                               pm_model **out_model);
/* `data` is used in place, and must outlive the model. */
PM_API pm_status pm_model_load_memory(pm_device *device, const void *data, size_t bytes,
                                      const pm_model_options *options, pm_model **out_model);
/* Maps part of an open file, such as an Android asset. The descriptor may be closed afterwards. */
PM_API pm_status pm_model_load_descriptor(pm_device *device, int descriptor, uint64_t offset, uint64_t bytes,
                                          const pm_model_options *options, pm_model **out_model);
PM_API void pm_model_release(pm_model *model);
PM_API pm_device *pm_model_device(const pm_model *model);

/* An asset of a .pum file, or NULL if there is none of this name. It is aligned to 64 bytes, and lasts as long as the
 * model. `out_bytes` may be NULL. */
PM_API const void *pm_model_asset(const pm_model *model, const char *name, size_t *out_bytes);
/* Assets are numbered from 0, in the order of their names. NULL past the last. */
PM_API const char *pm_model_asset_name(const pm_model *model, int index);

/* Reports the ops that a model may use. `allocator` may be NULL. */
PM_API pm_status pm_list_ops(const pm_allocator *allocator, pm_report **out_report);

/* Methods are numbered from 0. A model saved by torch.export.save has one, "forward". Wherever a function takes a
 * method's name, NULL means "forward", or else the first. Strings last as long as the model. */
PM_API int pm_model_method_count(const pm_model *model);
PM_API const char *pm_model_method_name(const pm_model *model, int index);

typedef struct pm_method_info {
  size_t size;
  const char *name;
  int input_count;
  int output_count;
  const char *structure; /* JSON: how Python's arguments and results nest around the tensors */
} pm_method_info;

typedef struct pm_tensor_info {
  size_t size;
  const char *name;
  pm_dtype dtype;
  int rank;
  int64_t min_shape[PM_MAX_RANK];
  int64_t max_shape[PM_MAX_RANK];     /* INT64_MAX where there is no bound */
  int64_t example_shape[PM_MAX_RANK]; /* as it was when the model was exported */
  bool mutated;                       /* the model writes to this input */
} pm_tensor_info;

PM_API pm_status pm_model_method_info(const pm_model *model, const char *method, pm_method_info *out_info);
PM_API pm_status pm_model_input_info(const pm_model *model, const char *method, int index, pm_tensor_info *out_info);
PM_API pm_status pm_model_output_info(const pm_model *model, const char *method, int index, pm_tensor_info *out_info);
/* The states are the buffers that the model writes to. They are numbered from 0, and their shapes are fixed. */
PM_API int pm_model_state_count(const pm_model *model);
PM_API pm_status pm_model_state_info(const pm_model *model, int index, pm_tensor_info *out_info);

/* ---- Writing .pum files ---- */

/* Named bytes that travel with a model, such as its tokenizer. */
typedef struct pm_asset {
  const char *name;
  const void *data;
  size_t bytes;
} pm_asset;

typedef struct pm_compile_options {
  size_t size;
  const char *quantize;   /* "8da4w", "4w" or "8w"; NULL keeps the weights */
  int group_size;         /* weights that share a scale; 0 is the scheme's default */
  pm_precision precision; /* the file's default on GPUs; otherwise fp16 if it is quantized, or what the source has */
  const pm_asset *assets; /* added to those of the source, which they replace by name */
  int asset_count;
  const pm_custom_op *custom_ops; /* only the names count; whoever loads the file supplies the functions */
  int custom_op_count;
  int threads; /* 0 is one a core; the file's bytes don't depend on it */
  const pm_allocator *allocator;
  pm_cancel cancel;
  /* If set, it is told what was quantized, and what stayed in float and why, a line at a time. */
  void (*note)(void *user, const char *line);
  void *note_user;
} pm_compile_options;

/* Optimises any model that pm_model_load takes, and writes it as a .pum file. `out_path` is replaced whole or not at
 * all, and may be `model_path`. */
PM_API pm_status pm_compile(const char *model_path, const char *out_path, const pm_compile_options *options);

/* ---- Running ---- */

/* A context holds a model's state and scratch memory. */
PM_API pm_status pm_context_create(const pm_model *model, pm_context **out_context);
PM_API void pm_context_release(pm_context *context);
PM_API const pm_model *pm_context_model(const pm_context *context);

typedef struct pm_run_options {
  size_t size;
  const char *method;
  /* Tensors of the right dtype and shape to receive the results, on the host or on the device. Where the array or an
   * entry is NULL, the context keeps the result on the host. */
  pm_tensor *const *outputs;
  int output_count;
  pm_cancel cancel;
} pm_run_options;

/* Runs a method and waits for it. Once a context has seen the sizes, a call allocates nothing. */
PM_API pm_status pm_context_run(pm_context *context, pm_tensor *const *inputs, int input_count,
                                const pm_run_options *options);
/* A result of the last run, which lasts until the next. NULL if there is no such result. */
PM_API const pm_tensor *pm_context_output(const pm_context *context, int index);
/* Puts the state back to its exported values. */
PM_API pm_status pm_context_reset(pm_context *context);
/* Saved state can be restored in any context of the same model, on any device. A restore that is refused changes
 * nothing. */
PM_API size_t pm_context_state_bytes(const pm_context *context);
PM_API pm_status pm_context_save_state(const pm_context *context, void *data, size_t bytes);
PM_API pm_status pm_context_restore_state(pm_context *context, const void *data, size_t bytes);
/* Copy all the elements of one state out or in, in the dtype and shape that pm_model_state_info gives. */
PM_API pm_status pm_context_read_state(const pm_context *context, int index, void *data, size_t bytes);
PM_API pm_status pm_context_write_state(pm_context *context, int index, const void *data, size_t bytes);
/* Reports how a method runs, for the sizes of its last call, or else those of the export's example. */
PM_API pm_status pm_context_explain(const pm_context *context, const char *method, pm_report **out_report);
/* The same report, with the GLSL of each distinct kernel on a GPU. */
PM_API pm_status pm_context_explain_kernels(const pm_context *context, const char *method, pm_report **out_report);

/* ---- Seeing inside calls ---- */

typedef struct pm_profile_options {
  size_t size;
  bool trace; /* the report has `traceEvents` too, which makes it a trace in Chrome's format */
} pm_profile_options;

/* Times each kernel of the context's calls from the start to the finish, whoever makes them. Such calls allocate, and
 * a GPU's kernels don't overlap in them. */
PM_API pm_status pm_context_start_profile(pm_context *context, const pm_profile_options *options);
PM_API pm_status pm_context_finish_profile(pm_context *context, pm_report **out_report);

typedef struct pm_verify_options {
  size_t size;
  double tolerance;     /* the relative error that a kernel may have; 0 goes by its precision */
  const char *save_dir; /* a folder for the first faulty kernel, as kernel.pum with its inputs; may be NULL */
  /* If set, it is shown each tensor that the reference computes for a whole call. They last until it returns. */
  void (*on_value)(void *user, const char *module, const char *node, const pm_tensor *value);
  void *user;
} pm_verify_options;

/* Checks each kernel of the context's calls, and each call as a whole, against the reference back end. Such calls give
 * their usual results, but are far slower, and call each custom op twice. A fault is in the report, and is no error. */
PM_API pm_status pm_context_start_verification(pm_context *context, const pm_verify_options *options);
PM_API pm_status pm_context_finish_verification(pm_context *context, pm_report **out_report);

#ifdef __cplusplus
}
#endif
#endif
