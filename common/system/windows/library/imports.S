/* All that our C code may call in Windows, as a DLL's table of imports. Each is in Windows 10. */

    .macro import dll, names:vararg
    .section .idata$2
    .rva .Lnames_\dll
    .long 0, 0
    .rva .Lfile_\dll, .Laddresses_\dll
    .section .idata$7
.Lfile_\dll:
    .asciz "\dll"
    .section .idata$4
    .balign 8
.Lnames_\dll:
    .section .idata$5
    .balign 8
.Laddresses_\dll:
    .irp name, \names
    .section .idata$6
    .balign 2
.Lname_\name:
    .short 0
    .asciz "\name"
    .section .idata$4
    .rva .Lname_\name
    .long 0
    .section .idata$5
    .globl __imp_\name
__imp_\name:
    .rva .Lname_\name
    .long 0
    .text
    .globl \name
\name:
    jmp *__imp_\name(%rip)
    .endr
    .section .idata$4
    .quad 0
    .section .idata$5
    .quad 0
    .endm

    import ucrtbase.dll, __acrt_iob_func, __stdio_common_vfprintf, __stdio_common_vsprintf, _crt_atexit, _errno, \
        _wcsnicmp, abort, atoi, bsearch, calloc, fclose, fflush, fopen, fputs, fputc, fread, free, fseek, ftell, fwrite, getenv, \
        malloc, memchr, memcmp, memcpy, memmove, memset, qsort, realloc, strchr, strcmp, strcpy, strcspn, strlen, \
        strncmp, strncpy, strnlen, strrchr, strstr, strtol, strtoull, wcscmp, wcslen

    import kernel32.dll, AcquireSRWLockExclusive, AddVectoredExceptionHandler, CloseHandle, CreateFileA, \
        CreateThread, CreateWaitableTimerExW, DuplicateHandle, FlushProcessWriteBuffers, FreeLibrary, \
        GetCurrentProcess, GetCurrentProcessId, \
        GetCurrentThreadId, GetCurrentThreadStackLimits, GetEnvironmentVariableA, GetEnvironmentVariableW, \
        GetFullPathNameW, GetLastError, GetModuleFileNameW, GetModuleHandleExW, GetModuleHandleW, \
        GetNamedPipeServerProcessId, GetOverlappedResult, GetProcessId, InitOnceExecuteOnce, K32EnumProcessModules, \
        MapViewOfFileEx, MultiByteToWideChar, OpenProcess, QueryPerformanceCounter, QueryPerformanceFrequency, \
        ReadFile, ReleaseSRWLockExclusive, ResumeThread, RtlCaptureContext, RtlLookupFunctionEntry, \
        RtlPcToFileHeader, RtlVirtualUnwind, SetEnvironmentVariableW, SetWaitableTimer, Sleep, \
        SleepConditionVariableSRW, SwitchToThread, TryAcquireSRWLockExclusive, UnmapViewOfFile, VirtualAlloc, \
        VirtualFree, VirtualProtect, VirtualQuery, WaitForSingleObject, WaitNamedPipeA, WakeAllConditionVariable, \
        WakeConditionVariable, WideCharToMultiByte, WriteFile

    import ntdll.dll, LdrRegisterDllNotification, RtlDllShutdownInProgress, RtlInitUnicodeString
