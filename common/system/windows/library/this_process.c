#include "this_process.h"

#include <windows.h>

int process_id(void) { return GetCurrentProcessId(); }
int thread_id(void) { return GetCurrentThreadId(); }

bool read_variable(const char *name, char *value, size_t size) { return GetEnvironmentVariableA(name, value, size); }

void find_stack(uintptr_t *low, uintptr_t *high) { GetCurrentThreadStackLimits(low, high); }
