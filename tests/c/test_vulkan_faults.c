/* Any Vulkan call may fail, and the device may be lost. The linker lets this file replace the functions as they load.
 */
#include <stdatomic.h>
#include <string.h>

#include "fault_sweep.h"
#include "vulkan/functions.h"

static pm_vk_functions real;
static atomic_long objects_held;
static bool refuses_devices;
static bool loses_device; /* in place of running out of memory */

/* ---- The failing driver ---- */

static bool runs_out(void) { return !loses_device && fault_strikes(); }

/* A call that fails may leave anything in its outputs. */
#define MAKER(make, destroy, type, info_type)                                                                \
  static VkResult fallible_##make(VkDevice device, const info_type *info, const VkAllocationCallbacks *with, \
                                  type *out_handle) { /* NOLINT(bugprone-macro-parentheses) */               \
    if (runs_out()) return memset((void *)out_handle, 0x5a, sizeof(type)), VK_ERROR_OUT_OF_DEVICE_MEMORY;    \
    objects_held++;                                                                                          \
    return real.make(device, info, with, out_handle);                                                        \
  }                                                                                                          \
  DESTROYER(destroy, type)
#define DESTROYER(destroy, type)                                                                    \
  static void fallible_##destroy(VkDevice device, type handle, const VkAllocationCallbacks *with) { \
    objects_held--;                                                                                 \
    real.destroy(device, handle, with);                                                             \
  }
/* clang-format off */
#define CREATED_TYPES(X) \
  X(Buffer) X(CommandPool) X(DescriptorPool) X(DescriptorSetLayout) X(Fence) X(Image) X(ImageView) X(PipelineCache) \
  X(PipelineLayout) X(QueryPool) X(Sampler) X(ShaderModule)
/* clang-format on */
#define CREATOR(type) MAKER(Create##type, Destroy##type, Vk##type, Vk##type##CreateInfo)
CREATED_TYPES(CREATOR)
MAKER(AllocateMemory, FreeMemory, VkDeviceMemory, VkMemoryAllocateInfo)
DESTROYER(DestroyPipeline, VkPipeline)

/* Each with whether it can report a lost device, how many objects it makes, its parameters and its arguments. */
#define OTHER_CALLS(X)                                                                                                 \
  X(CreateInstance, false, 0, (const VkInstanceCreateInfo *a, const VkAllocationCallbacks *b, VkInstance *c),          \
    (a, b, c))                                                                                                         \
  X(EnumerateInstanceExtensionProperties, false, 0, (const char *a, uint32_t *b, VkExtensionProperties *c), (a, b, c)) \
  X(EnumeratePhysicalDevices, false, 0, (VkInstance a, uint32_t * b, VkPhysicalDevice * c), (a, b, c))                 \
  X(EnumerateDeviceExtensionProperties, false, 0,                                                                      \
    (VkPhysicalDevice a, const char *b, uint32_t *c, VkExtensionProperties *d), (a, b, c, d))                          \
  X(CreateDevice, false, 1,                                                                                            \
    (VkPhysicalDevice a, const VkDeviceCreateInfo *b, const VkAllocationCallbacks *c, VkDevice *d), (a, b, c, d))      \
  X(QueueSubmit, true, 0, (VkQueue a, uint32_t b, const VkSubmitInfo *c, VkFence d), (a, b, c, d))                     \
  X(GetFenceStatus, true, 0, (VkDevice a, VkFence b), (a, b))                                                          \
  X(ResetFences, false, 0, (VkDevice a, uint32_t b, const VkFence *c), (a, b, c))                                      \
  X(WaitForFences, true, 0, (VkDevice a, uint32_t b, const VkFence *c, VkBool32 d, uint64_t e), (a, b, c, d, e))       \
  X(MapMemory, false, 0, (VkDevice a, VkDeviceMemory b, VkDeviceSize c, VkDeviceSize d, VkMemoryMapFlags e, void **f), \
    (a, b, c, d, e, f))                                                                                                \
  X(BindBufferMemory, false, 0, (VkDevice a, VkBuffer b, VkDeviceMemory c, VkDeviceSize d), (a, b, c, d))              \
  X(BindImageMemory, false, 0, (VkDevice a, VkImage b, VkDeviceMemory c, VkDeviceSize d), (a, b, c, d))                \
  X(GetPipelineCacheData, false, 0, (VkDevice a, VkPipelineCache b, size_t * c, void *d), (a, b, c, d))                \
  X(CreateComputePipelines, false, 1,                                                                                  \
    (VkDevice a, VkPipelineCache b, uint32_t c, const VkComputePipelineCreateInfo *d, const VkAllocationCallbacks *e,  \
     VkPipeline *f),                                                                                                   \
    (a, b, c, d, e, f))                                                                                                \
  X(AllocateDescriptorSets, false, 0, (VkDevice a, const VkDescriptorSetAllocateInfo *b, VkDescriptorSet *c),          \
    (a, b, c))                                                                                                         \
  X(AllocateCommandBuffers, false, 0, (VkDevice a, const VkCommandBufferAllocateInfo *b, VkCommandBuffer *c),          \
    (a, b, c))                                                                                                         \
  X(BeginCommandBuffer, false, 0, (VkCommandBuffer a, const VkCommandBufferBeginInfo *b), (a, b))                      \
  X(GetQueryPoolResults, true, 0,                                                                                      \
    (VkDevice a, VkQueryPool b, uint32_t c, uint32_t d, size_t e, void *f, VkDeviceSize g, VkQueryResultFlags h),      \
    (a, b, c, d, e, f, g, h))

/* A lost device has ended its work, so that call is made first. It is lost only once, since Vulkan lets later calls
 * seem to succeed. */
#define FALLIBLE(name, can_lose, made, parameters, arguments)                      \
  static VkResult fallible_##name parameters {                                     \
    if (runs_out()) return VK_ERROR_OUT_OF_HOST_MEMORY;                            \
    objects_held += (made);                                                        \
    VkResult result = real.name arguments;                                         \
    return (can_lose) && loses_device && fault_strikes() ? lose_device() : result; \
  }

static VkDevice last_device;

static VkResult lose_device(void) {
  PFN_vkDeviceWaitIdle wait = (PFN_vkDeviceWaitIdle)real.GetDeviceProcAddr(last_device, "vkDeviceWaitIdle");
  assert_int_equal(wait(last_device), VK_SUCCESS);
  return VK_ERROR_DEVICE_LOST;
}

OTHER_CALLS(FALLIBLE)

/* The recording ends even if this fails, so the buffer can be begun again. */
static VkResult fallible_EndCommandBuffer(VkCommandBuffer buffer) {
  VkResult result = real.EndCommandBuffer(buffer);
  return runs_out() ? VK_ERROR_OUT_OF_HOST_MEMORY : result;
}

static void fallible_DestroyDevice(VkDevice device, const VkAllocationCallbacks *with) {
  objects_held--;
  real.DestroyDevice(device, with);
}

static VkResult refuse_device(VkPhysicalDevice physical, const VkDeviceCreateInfo *info,
                              const VkAllocationCallbacks *with, VkDevice *out_device) {
  (void)physical, (void)info, (void)with, (void)out_device;
  return VK_ERROR_INITIALIZATION_FAILED;
}

static void replace_functions(pm_vk_functions *vk) {
  real.GetDeviceProcAddr = vk->GetDeviceProcAddr ? vk->GetDeviceProcAddr : real.GetDeviceProcAddr;
#define REPLACE(name) \
  if (vk->name && vk->name != fallible_##name) real.name = vk->name, vk->name = fallible_##name;
#define REPLACE_PAIR(type) REPLACE(Create##type) REPLACE(Destroy##type)
#define REPLACE_OTHER(name, ...) REPLACE(name)
  CREATED_TYPES(REPLACE_PAIR)
  OTHER_CALLS(REPLACE_OTHER)
  REPLACE(AllocateMemory)
  REPLACE(FreeMemory)
  REPLACE(DestroyPipeline)
  REPLACE(DestroyDevice)
  REPLACE(EndCommandBuffer)
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
__typeof__(pm_vk_load_loader) __real_pm_vk_load_loader, __wrap_pm_vk_load_loader;
__typeof__(pm_vk_load_instance) __real_pm_vk_load_instance, __wrap_pm_vk_load_instance;
__typeof__(pm_vk_load_device) __real_pm_vk_load_device, __wrap_pm_vk_load_device;

const char *__wrap_pm_vk_load_loader(pm_arena *arena, pm_vk_functions *vk) {
  const char *why_not = __real_pm_vk_load_loader(arena, vk);
  replace_functions(vk);
  return why_not;
}

void __wrap_pm_vk_load_instance(pm_vk_functions *vk, VkInstance instance) {
  __real_pm_vk_load_instance(vk, instance);
  replace_functions(vk);
  if (refuses_devices) vk->CreateDevice = refuse_device;
}

void __wrap_pm_vk_load_device(pm_vk_functions *vk, VkDevice device) {
  __real_pm_vk_load_device(vk, last_device = device);
  replace_functions(vk);
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* ---- Running out of memory ---- */

static void check_failure(pm_status status) {
  assert_fails(status, status == PM_ERROR_DEVICE ? PM_ERROR_DEVICE : PM_ERROR_MEMORY, "is out of memory");
}

static long count_held(void) { return objects_held; }

static const fault_kind CALLS = {.may_be_absorbed = true, .check_failure = check_failure, .count_held = count_held};

/* With the least limits, all memory goes through staging buffers. */
static const fault_case SHARED_BUFFERS = {.device = "vulkan", .storage = PM_STORAGE_BUFFER},
                        STAGED_TEXTURES = {.device = "vulkan", .limits = "minimum", .storage = PM_STORAGE_TEXTURE};

static void any_call_may_fail(void **state) {
  assert_true(fault_sweep_models(&CALLS, *(const fault_case *)*state, "tests/data/tiny.pum") > 50);
}

/* ---- Losing the device ---- */

typedef struct session {
  pm_device *device;
  pm_model *model;
  pm_context *context;
  pm_tensor *input;
  float result[12];
} session;

static pm_status use_device(const fault_case *subject, session *s) {
  static const float ones[3][4] = {{1, 1, 1, 1}, {1, 1, 1, 1}, {1, 1, 1, 1}};
  pm_model_options options = {sizeof options, .storage = subject->storage};
  s->device = test_open_device("vulkan", subject->limits);
  pm_status status = pm_model_load(s->device, "tests/data/tiny.pum", &options, &s->model);
  if (status == PM_OK) status = pm_context_create(s->model, &s->context);
  if (status == PM_OK) status = pm_tensor_create(s->device, PM_ON_DEVICE, PM_FLOAT32, 2, (int64_t[]){3, 4}, &s->input);
  if (status == PM_OK) status = pm_tensor_write(s->input, ones, sizeof ones);
  if (status == PM_OK) status = pm_context_run(s->context, &s->input, 1, NULL);
  if (status == PM_OK) status = pm_context_start_profile(s->context, NULL);
  if (status == PM_OK) status = pm_context_run(s->context, &s->input, 1, NULL);
  return status == PM_OK ? pm_tensor_read(pm_context_output(s->context, 0), s->result, sizeof s->result) : status;
}

static void end_session(const session *s) {
  pm_tensor_release(s->input);
  pm_context_release(s->context);
  pm_model_release(s->model);
  pm_device_release(s->device);
  assert_int_equal(objects_held, 0);
}

#define assert_lost(status) assert_fails(status, PM_ERROR_DEVICE, "the device was lost")

/* What its memory holds is undefined from then on, so none of that may reach the caller. */
static void assert_all_is_lost(session *s) {
  pm_model *model;
  pm_tensor *tensor;
  assert_lost(pm_model_load(s->device, "tests/data/tiny.pum", NULL, &model));
  assert_lost(pm_tensor_create(s->device, PM_ON_DEVICE, PM_FLOAT32, 0, NULL, &tensor));
  if (s->input) {
    assert_lost(pm_tensor_read(s->input, s->result, sizeof s->result));
    pm_status status = pm_context_run(s->context, &s->input, 1, NULL);
    assert_fails(status, status == PM_ERROR_STATE ? PM_ERROR_STATE : PM_ERROR_DEVICE, "the device was lost");
  }
  if (s->context) assert_lost(pm_context_reset(s->context));
}

static void a_lost_device_stays_lost_and_another_opens(void **state) {
  session sound = {0};
  assert_ok(use_device(*state, &sound));
  end_session(&sound);
  loses_device = true;
  long spared = 0;
  for (bool struck = true; struck; spared++) {
    session s = {0};
    fault_arm(spared);
    pm_status status = use_device(*state, &s);
    struck = fault_disarm();
    if (struck) {
      assert_lost(status);
      assert_all_is_lost(&s);
    } else {
      assert_ok(status);
      assert_memory_equal(s.result, sound.result, sizeof s.result);
    }
    end_session(&s);
  }
  assert_true(spared > 4);
}

/* ---- Opening in the background ---- */

static pm_device *open_in_background(void) {
  pm_device *device;
  assert_ok(pm_device_open(&(pm_device_options){sizeof(pm_device_options), "vulkan", .in_background = true}, &device));
  return device;
}

static void a_device_may_be_released_or_used_while_it_opens(void **state) {
  (void)state;
  end_session(&(session){open_in_background()});
  session s = {open_in_background()};
  assert_ok(pm_tensor_create(s.device, PM_ON_DEVICE, PM_FLOAT32, 0, NULL, &s.input));
  end_session(&s);
  s = (session){open_in_background()};
  assert_ok(pm_model_load(s.device, "tests/data/tiny.pum", NULL, &s.model));
  end_session(&s);
}

static void a_failure_to_open_fails_every_use(void **state) {
  (void)state;
  refuses_devices = true;
  session s = {open_in_background()};
  assert_fails(pm_model_load(s.device, "tests/data/tiny.pum", NULL, &s.model), PM_ERROR_DEVICE, "open the device");
  assert_fails(pm_tensor_create(s.device, PM_ON_DEVICE, PM_FLOAT32, 0, NULL, &s.input), PM_ERROR_DEVICE,
               "open the device");
  end_session(&s);
  end_session(&(session){open_in_background()});
  refuses_devices = false;
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_device_may_be_released_or_used_while_it_opens),
      cmocka_unit_test(a_failure_to_open_fails_every_use),
      cmocka_unit_test_prestate(any_call_may_fail, (void *)&SHARED_BUFFERS),
      cmocka_unit_test_prestate(any_call_may_fail, (void *)&STAGED_TEXTURES),
      cmocka_unit_test_prestate(a_lost_device_stays_lost_and_another_opens, (void *)&SHARED_BUFFERS),
      cmocka_unit_test_prestate(a_lost_device_stays_lost_and_another_opens, (void *)&STAGED_TEXTURES),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
