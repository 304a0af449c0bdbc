#include "base/error.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* A fixed buffer, so that running out of memory can be reported. It holds a list of some hundred unsupported ops. */
static _Thread_local char message[32768];
static _Thread_local jmp_buf *catcher;
static _Thread_local pm_status raised;

const char *pm_error_message(void) { return message; }

pm_status pm_try(void (*body)(void *user), void *user) {
  jmp_buf here;
  jmp_buf *const outer = catcher;
  if (setjmp(here)) {
    catcher = outer;
    return raised;
  }
  catcher = &here;
  body(user);
  catcher = outer;
  return PM_OK;
}

void pm_raise_again(pm_status status) {
  raised = status;
  longjmp(*catcher, 1);
}

void pm_raise(pm_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  pm_raise_again(status);
}

void pm_raise_within(pm_status status, const char *format, ...) {
  char context[2048];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(context, sizeof context, format, arguments);
  va_end(arguments);
  size_t length = strlen(context), shift = length + 2, kept = strlen(message);
  if (kept > sizeof message - shift - 1) kept = sizeof message - shift - 1;
  memmove(message + shift, message, kept);
  message[shift + kept] = '\0';
  memcpy(message, context, length);
  message[length] = ':';
  message[length + 1] = ' ';
  pm_raise_again(status);
}

pm_status pm_fail(pm_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  return status;
}

void pm_raise_if_cancelled(const pm_cancel *cancel) {
  if (cancel && cancel->requested && cancel->requested(cancel->user)) pm_raise(PM_ERROR_CANCELLED, "cancelled");
}
