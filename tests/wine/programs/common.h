/* The programs here have no start-up code: they begin at `start`, and say what they saw on standard output. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

#include "library/printf.c"

#define SAY(...) (fprintf(stdout, __VA_ARGS__), fflush(stdout))
#define CHECK(call) check(call, #call)

static inline void check(int status, const char *call) {
    if (status) SAY("%s gave %d\n", call, status), ExitProcess(1);
}

/* What follows the program's name, which has no spaces. */
static inline char *arguments(void) {
    char *space = strchr(GetCommandLineA(), ' ');
    return space ? space + 1 : "";
}

static inline DWORD wait_for(PROCESS_INFORMATION child) {
    DWORD status;
    WaitForSingleObject(child.hProcess, INFINITE);
    GetExitCodeProcess(child.hProcess, &status);
    return status;
}
