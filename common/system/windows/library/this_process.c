#include "this_process.h"

#include <windows.h>

int process_id(void) { return GetCurrentProcessId(); }
int thread_id(void) { return GetCurrentThreadId(); }

BOOLEAN NTAPI RtlDllShutdownInProgress(void);
bool is_last_thread_at_exit(void) { return RtlDllShutdownInProgress(); }

bool read_variable(const char *name, char *value, size_t size) { return GetEnvironmentVariableA(name, value, size); }

void find_stack(uintptr_t *low, uintptr_t *high) { GetCurrentThreadStackLimits(low, high); }
