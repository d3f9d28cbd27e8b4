/* The gate: preloaded into the program and all its descendants, it holds each new process until the launcher
 * has put Frida into it. It is linked with -z initfirst, since other libraries' constructors already register
 * kernels. That makes it run before libc is initialised, so it reads the environment from its arguments.
 *
 * A process that has no use for CUDA yet is let through untouched, and asked again at its first dlopen.
 * If the launcher is gone, or dies while we wait, the process simply goes on.
 */
#include <dlfcn.h>
#include <errno.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define HIDDEN __attribute__((visibility("hidden")))

enum { STARTING = 'S', LOADING = 'L', LATER = '?', STOP = '!' };
enum { LAUNCHER_FAILED = 125 };

static const char VARIABLE[] = "ZLUDA_TRACE_GATE=";
static struct sockaddr_un address = {.sun_family = AF_UNIX};
static socklen_t address_size;
static int waiting_for_dlopen;
static void *real_dlopen;

static char ask(char occasion) {
    int saved = errno;
    char answer = 0;
    int channel = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct ucred launcher;
    socklen_t size = sizeof launcher;
    if (channel >= 0 && !TEMP_FAILURE_RETRY(connect(channel, (struct sockaddr *)&address, address_size)) &&
        !getsockopt(channel, SOL_SOCKET, SO_PEERCRED, &launcher, &size) &&
        (launcher.uid == geteuid() || launcher.uid == 0)) {
        prctl(PR_SET_PTRACER, launcher.pid); /* Yama lets only ancestors attach, and a daemon has none */
        if (send(channel, &occasion, 1, MSG_NOSIGNAL) == 1) TEMP_FAILURE_RETRY(recv(channel, &answer, 1, 0));
        prctl(PR_SET_PTRACER, 0);
    }
    if (channel >= 0) close(channel);
    if (answer == STOP) _exit(LAUNCHER_FAILED);
    errno = saved;
    return answer;
}

__attribute__((constructor)) static void at_start(int argc, char **argv, char **environment) {
    (void)argc, (void)argv;
    for (; environment && *environment; environment++) {
        if (strncmp(*environment, VARIABLE, sizeof VARIABLE - 1)) continue;
        const char *name = *environment + sizeof VARIABLE - 1;
        size_t length = strnlen(name, sizeof address.sun_path - 1);
        memcpy(address.sun_path + 1, name, length); /* an abstract socket: nothing is left behind */
        address_size = offsetof(struct sockaddr_un, sun_path) + 1 + length;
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
__asm__(".text\n"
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
