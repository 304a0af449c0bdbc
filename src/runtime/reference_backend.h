/* The plain evaluator as a back end. It takes every node, so it ends every chain. */
#ifndef PM_RUNTIME_REFERENCE_BACKEND_H
#define PM_RUNTIME_REFERENCE_BACKEND_H

#include "plan/backend.h"

extern const pm_backend pm_reference_backend;

#endif
