/* The gate: preloaded into the program and all its descendants, it holds each new process until the launcher
 * has put Frida into it. It is linked with -z initfirst, since other libraries' constructors already register
 * kernels. That makes it run before libc is initialised, too.
 *
 * A process that has no use for CUDA yet is let through untouched, and asked again at its first dlopen.
 * If the launcher is gone, or dies while we wait, the process simply goes on.
 */
#include <dlfcn.h>
#include <errno.h>
#include <gnu/lib-names.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <locale.h>
#include <string.h>
#include <sys/prctl.h>

#include "connect.h"

#define HIDDEN __attribute__((visibility("hidden")))

enum { STARTING = 'S', LOADING = 'L', LATER = '?', STOP = '!' };
enum { LAUNCHER_FAILED = 125 };

static const char VARIABLE[] = "ZLUDA_TRACE_GATE=";
static char listener[LISTENER_NAME_BYTES];
static int waiting_for_dlopen;
static void *real_dlopen;

/* By system calls, as `connect_to_listener` is. */
static char ask(char occasion) {
    int saved = errno;
    char answer = 0;
    pid_t launcher;
    int channel = connect_to_listener(listener, &launcher);
    if (channel >= 0) {
        prctl(PR_SET_PTRACER, launcher); /* Yama lets only ancestors attach, and a daemon has none */
        if (syscall(SYS_sendto, channel, &occasion, 1l, MSG_NOSIGNAL, NULL, 0l) == 1)
            TEMP_FAILURE_RETRY(syscall(SYS_read, channel, &answer, 1l));
        prctl(PR_SET_PTRACER, 0);
        syscall(SYS_close, channel);
    }
    if (answer == STOP) _exit(LAUNCHER_FAILED);
    errno = saved;
    return answer;
}

typedef void Constructor(int argc, char **argv, char **environment);

/* Loading Frida makes the loader initialise libc, once and for all, with the arguments and the environment
 * that libc has stored: none, so far. So libc's constructors, which store them and may run twice, are run
 * first.
 */
static void initialise_libc(int argc, char **argv, char **environment) {
    Dl_info info;
    struct link_map *libc;
    if (!dladdr1(gnu_get_libc_version(), &info, (void **)&libc, RTLD_DL_LINKMAP)) return;
    ElfW(Addr) first = 0, array = 0, size = 0;
    for (const ElfW(Dyn) *entry = libc->l_ld; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_INIT) first = entry->d_un.d_ptr;
        if (entry->d_tag == DT_INIT_ARRAY) array = entry->d_un.d_ptr;
        if (entry->d_tag == DT_INIT_ARRAYSZ) size = entry->d_un.d_val;
    }
    if (first) ((Constructor *)(libc->l_addr + first))(argc, argv, environment);
    for (size_t i = 0; i < size / sizeof(void *); i++)
        ((Constructor **)(libc->l_addr + array))[i](argc, argv, environment);
}

/* Under LD_AUDIT, the first dlopen that reaches libc wipes every thread's character tables. So it is made now,
 * while there is one thread whose tables can be put back.
 */
static void open_libc(void) {
    real_dlopen = dlsym(RTLD_NEXT, "dlopen");
    ((void *(*)(const char *, int))real_dlopen)(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
    uselocale(uselocale(0));
}

__attribute__((constructor)) static void at_start(int argc, char **argv, char **environment) {
    for (char **entry = environment; entry && *entry; entry++) {
        if (strncmp(*entry, VARIABLE, sizeof VARIABLE - 1)) continue;
        strncpy(listener, *entry + sizeof VARIABLE - 1, sizeof listener - 1);
        initialise_libc(argc, argv, environment);
        open_libc();
        waiting_for_dlopen = ask(STARTING) == LATER;
        return;
    }
}

/* Returns the function that dlopen is to go on to. */
HIDDEN __attribute__((used)) void *before_dlopen(void) {
    if (!real_dlopen) real_dlopen = dlsym(RTLD_NEXT, "dlopen");
    /* Frida's own loader comes through here while the asking thread waits, so no other thread may wait. */
    if (__atomic_exchange_n(&waiting_for_dlopen, 0, __ATOMIC_SEQ_CST)) ask(LOADING);
    return real_dlopen;
}

/* dlopen searches the RUNPATH of whoever it returns to, so it must be reached by a jump and not by a call. */
__asm__(
    ".text\n"
    ".globl dlopen\n"
    ".type dlopen, @function\n"
    "dlopen:\n"
    "    push %rdi\n"
    "    push %rsi\n"
    "    push %rdx\n"
    "    call before_dlopen\n"
    "    pop %rdx\n"
    "    pop %rsi\n"
    "    pop %rdi\n"
    "    jmp *%rax\n"
    ".size dlopen, . - dlopen\n");
