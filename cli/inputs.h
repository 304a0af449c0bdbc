/* A job's inputs: from files, by position or by name, or else made up. The library checks their dtypes and shapes. */
#ifndef CLI_INPUTS_H
#define CLI_INPUTS_H

#include "job.h"

/* Each operand is FILE or NAME=FILE. The named ones are placed first, and the others fill the rest in order. */
void inputs_load(job *opened, const char *const *operands, int count);
/* Fails unless every input was given. */
void inputs_require_all(const job *opened);
/* Makes the missing inputs at the export's example shapes. */
void inputs_make_up(job *opened);

#endif
