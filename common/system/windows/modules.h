/* Stepping in between the DLLs of a process, by changing their tables of exports and imports. No instruction is
 * moved, so this also works beside a program that patches code, as ZLUDA's launcher does.
 */
#pragma once
#include <stdbool.h>
#include <stddef.h>

/* `added` gets each module that is loaded, and then each new one before its constructors run. `removed` may be
 * null. Call it once, in a constructor.
 */
void watch_modules(void (*added)(void *module, const char *path), void (*removed)(void *module));

/* Null if the module lacks it, or passes it on to another. It never runs a constructor, as `GetProcAddress` may. */
void *find_export(const void *module, const char *name);

/* For `added` to call: whoever imports this function or looks it up gets `replacement`. False if that fails. */
bool replace_export(void *module, const char *name, void *replacement);

/* Overwrites 14 bytes with a jump. */
bool write_jump(void *code, const void *target);

/* Windows' API calls `replacement` in place of this function of ntdll.dll. Gives what it called before, or null. */
void *intercept_native_call(const char *name, void *replacement);
