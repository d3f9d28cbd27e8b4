/* Starts its arguments as zluda.exe does, suspended and with an environment of its own, and ends as they do. */
#include "common.h"

void start(void) {
    PROCESS_INFORMATION child;
    char environment[] = "SystemRoot=C:\\windows\0";
    STARTUPINFOA streams = {sizeof streams};
    CHECK(!CreateProcessA(NULL, arguments(), NULL, NULL, TRUE, CREATE_SUSPENDED, environment, NULL, &streams, &child));
    SAY("launching\n");
    ResumeThread(child.hThread);
    ExitProcess(wait_for(child));
}
