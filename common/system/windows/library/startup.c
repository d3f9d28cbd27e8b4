/* What a compiler's own start-up code would give a DLL: thread-local storage, constructors, and stack probes. */
#include <windows.h>

typedef void Constructor(void);
extern Constructor *__CTOR_LIST__[]; /* the linker's: -1, the constructors from last to first, and 0 */
void destroy_thread_values(void);

/* The linker sorts these sections around those of the variables. */
__attribute__((section(".tls"))) char _tls_start;
__attribute__((section(".tls$ZZZ"))) char _tls_end;
ULONG _tls_index;
static const PIMAGE_TLS_CALLBACK NO_CALLBACKS[1];
const IMAGE_TLS_DIRECTORY _tls_used = {(ULONG_PTR)&_tls_start, (ULONG_PTR)&_tls_end, (ULONG_PTR)&_tls_index,
                                       (ULONG_PTR)NO_CALLBACKS};

BOOL WINAPI start_library(HINSTANCE library, DWORD reason, void *unused) {
    if (reason == DLL_THREAD_DETACH) destroy_thread_values();
    if (reason != DLL_PROCESS_ATTACH) return TRUE;
    size_t count = 0;
    while (__CTOR_LIST__[count + 1]) count++;
    while (count) __CTOR_LIST__[count--]();
    return TRUE;
}

/* For `exit`, unless the program has a C runtime of its own linked in. Our DLLs are never unloaded before that. */
int _crt_atexit(void (*handler)(void));
int atexit(void (*handler)(void)) { return _crt_atexit(handler); }

/* Touches each page of a frame of `rax` bytes in turn, as a thread's stack grows by a page at a time. */
__asm__(".text\n"
        ".globl ___chkstk_ms\n"
        "___chkstk_ms:\n"
        "  push %rcx; push %rax\n"
        "  lea 24(%rsp), %rcx\n"
        "  jmp 2f\n"
        "1: sub $4096, %rcx; sub $4096, %rax\n"
        "  test %al, (%rcx)\n"
        "2: cmp $4096, %rax\n"
        "  ja 1b\n"
        "  sub %rax, %rcx\n"
        "  test %al, (%rcx)\n"
        "  pop %rax; pop %rcx\n"
        "  ret\n");
