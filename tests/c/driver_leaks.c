/* Keeps LeakSanitizer from blaming Pumice for what lavapipe holds. Every test program is linked with this. */
#include <dlfcn.h>

#define EXPORTED __attribute__((visibility("default")))

/* Once a driver is unloaded, all that its globals pointed to looks leaked, so the tests unload nothing. */
EXPORTED int dlclose(void *handle) {
  (void)handle;
  return 0;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the sanitizer chooses these names. */
EXPORTED const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void) { return "leak:libLLVM\nleak:libVkLayer_khronos_validation\n"; }

EXPORTED const char *__lsan_default_options(void);
const char *__lsan_default_options(void) { return "print_suppressions=0"; }

/* Up to GCC 13, the sanitizer may misread where a loaded library's thread-local storage is, and then crashes at exit:
 * https://github.com/google/sanitizers/issues/1322 */
EXPORTED const char *__asan_default_options(void);
const char *__asan_default_options(void) { return "intercept_tls_get_addr=0"; }
/* NOLINTEND(bugprone-reserved-identifier) */
