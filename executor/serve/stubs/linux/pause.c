// Doing something while every thread of the program stands still.
//
// A signal cannot stop a thread that blocks it, and a page's protection fails the system calls that write to it.
// So a helper process that shares our memory attaches to each thread as a debugger would, does the work, and
// lets them go. The work may take no lock, since a stopped thread may hold it.
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pause.h"

enum { THREAD_IDS = 1 << 22, STACK_BYTES = 1 << 16, STOPPED = 0x80 };

typedef struct {
    _Alignas(16) char stack[STACK_BYTES];
    int (*work)(void *);
    void *argument;
    int threads, caller, may_attach, error;
    uint8_t state[THREAD_IDS];  // STOPPED, plus the signal that the thread was about to take
} Pause;

// The sum of `visit` over the program's threads.
static int each_thread(Pause *pause, int (*visit)(Pause *, int)) {
    _Alignas(8) char entries[4096];
    int sum = 0;
    lseek(pause->threads, 0, SEEK_SET);
    for (long size; (size = syscall(SYS_getdents64, pause->threads, entries, sizeof entries)) > 0;)
        for (char *at = entries; at < entries + size; at += ((struct dirent64 *)at)->d_reclen) {
            int thread = atoi(((struct dirent64 *)at)->d_name);
            if (thread > 0 && thread < THREAD_IDS) sum += visit(pause, thread);
        }
    return sum;
}

static int count(Pause *pause, int thread) { return (void)pause, (void)thread, 1; }

static int stop(Pause *pause, int thread) {
    int status;
    if (pause->state[thread] || ptrace(PTRACE_SEIZE, thread, 0, 0)) return 0;
    ptrace(PTRACE_INTERRUPT, thread, 0, 0);
    if (syscall(SYS_wait4, thread, &status, __WALL, NULL) == thread && WIFSTOPPED(status))
        pause->state[thread] = STOPPED | (status >> 16 ? 0 : WSTOPSIG(status));
    return 1;
}

static int resume(Pause *pause, int thread) {
    return pause->state[thread] && !ptrace(PTRACE_DETACH, thread, 0, (long)(pause->state[thread] & ~STOPPED));
}

// The caller is known to be alive, so it shows whether we may attach. Any other that refuses is ending.
static int helper(void *argument) {
    Pause *pause = argument;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    while (!__atomic_load_n(&pause->may_attach, __ATOMIC_ACQUIRE)) sched_yield();
    if (!stop(pause, pause->caller)) return 0;
    while (each_thread(pause, stop)) {}
    pause->error = pause->work(pause->argument);
    each_thread(pause, resume);
    return 0;
}

static void run_helper(Pause *pause) {
    static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_mutex_lock(&one_at_a_time);
    int child = clone(helper, pause->stack + STACK_BYTES, CLONE_VM | CLONE_FILES | CLONE_UNTRACED, pause);
    if (child > 0) {
        prctl(PR_SET_PTRACER, child);
        __atomic_store_n(&pause->may_attach, 1, __ATOMIC_RELEASE);
        TEMP_FAILURE_RETRY(syscall(SYS_wait4, child, NULL, __WALL, NULL));
        prctl(PR_SET_PTRACER, worker_pid);
    }
    pthread_mutex_unlock(&one_at_a_time);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

int while_paused(int (*work)(void *), void *argument) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    Pause *pause = mmap(NULL, sizeof *pause, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (pause == MAP_FAILED) return ENOMEM;
    pause->work = work, pause->argument = argument, pause->caller = syscall(SYS_gettid), pause->error = EPERM;
    if ((pause->threads = open("/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC)) >= 0) {
        run_helper(pause);
        // Two threads are the one that waits for this call and the one that runs the worker's commands.
        if (pause->error == EPERM && each_thread(pause, count) <= 2) pause->error = work(argument);
        close(pause->threads);
    }
    int error = pause->error;
    munmap(pause, sizeof *pause);
    return error;
}
