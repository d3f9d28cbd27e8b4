/* What hooks.c shares with each system's way of installing hooks. */
#pragma once
#include "export.h"
#include "handlers/handlers.h"
#include "loaded_files.h"

/* ---- plans.c ---- */

extern Hook hooks[];

EXPORT Hook *zluda_trace_plan(const char *path, uint64_t base); /* the hooks that a newly loaded file needs */
EXPORT void zluda_trace_refused(Hook *hook);
const Hook *hook_like(const Hook *hook, void *function); /* for its function at another address; NULL if no room */
void use_driver(const Hook *hook);
void forget_file(File *file);

/* ---- hooks.c ---- */

void prepare_hooks(void);

/* ---- each system's ---- */

/* What to give a caller of cuGetProcAddress in place of `entry`, so that its calls are logged under the name that
 * it asked for. */
void *thunk_for_entry_point(const File *file, void *entry, const char *symbol, uint32_t version, uint64_t flags);
