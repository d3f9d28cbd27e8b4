// The program's channels to its worker. The first call gets a worker from `run`; that first channel then stays
// open for the worker's commands, and the worker ends when it closes. Each calling thread has a channel of its own.
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "channel.h"
#include "connect.h"

enum { OUT_OF_THE_WAY = 700 };  // programs expect the low descriptors to be theirs

unsigned generation = 1, facts;
int shared_file = -1, worker_pid;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_key_t thread_key;
static char server_name[LISTENER_NAME_BYTES], worker_name[LISTENER_NAME_BYTES];
static Channel *control;
static bool lost;

static void disconnect(const char *why) {
    if (!__atomic_exchange_n(&lost, true, __ATOMIC_SEQ_CST))
        dprintf(STDERR_FILENO, "zluda-trace: %s; every CUDA call of process %d fails from now on\n", why, getpid());
}

static int move_up(int descriptor) {
    int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, OUT_OF_THE_WAY);
    if (moved < 0) return descriptor;
    close(descriptor);
    return moved;
}

static void close_channels(void *first) {
    for (Channel *channel = first, *next; channel; channel = next) {
        next = channel->next;
        close(channel->socket);
        munmap(channel->message, sizeof(Message) + MOST_PAYLOAD + SCRATCH_BYTES);
        free(channel);
    }
}

static bool send_message(Channel *channel) {
    return send_all(channel->socket, channel->message, sizeof(Message) + channel->message->size);
}

static bool receive_message(Channel *channel) {
    Message *message = channel->message;
    for (size_t have = 0; have < sizeof(Message) || have < sizeof(Message) + message->size;) {
        size_t room = sizeof(Message) + MOST_PAYLOAD - have;
        ssize_t got = TEMP_FAILURE_RETRY(recv(channel->socket, (char *)message + have, room, 0));
        if (got <= 0) return false;
        have += got;
    }
    return true;
}

// Connects, and leaves the greeting in the channel's message.
static Channel *open_channel(const char *name, enum Purpose purpose) {
    Channel *channel = calloc(1, sizeof *channel);
    if (!channel) return NULL;
    channel->generation = generation;
    channel->socket = move_up(connect_to_listener(name, NULL));
    channel->message = mmap(NULL, sizeof(Message) + MOST_PAYLOAD + SCRATCH_BYTES, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (channel->message == MAP_FAILED || channel->socket < 0) {
        close_channels(channel);
        return NULL;
    }
    channel->scratch = (uint8_t *)channel->message + MOST_PAYLOAD + 64;
    uintptr_t place = purpose == FOR_PROCESS ? (uintptr_t)first_stub : (uintptr_t)channel->scratch;
    *channel->message = (Message){HELLO, 0, purpose, place, facts};
    return channel;
}

// Sends the channel's message, and carries out commands until the answer is there in its place.
static bool round_trip(Channel *channel) {
    for (;;) {
        channel->waiting = true;
        bool alive = send_message(channel) && receive_message(channel);
        channel->waiting = false;
        if (!alive || channel->message->operation == ANSWER) return alive;
        run_command(channel);
    }
}

bool exchange(Channel *channel) {
    if (round_trip(channel)) return true;
    disconnect("the worker that runs its CUDA calls has died");
    return false;
}

static void *run_commands(void *channel) {
    round_trip(channel);
    return NULL;
}

// The thread takes no signals: they are the program's.
static int start_command_thread(Channel *channel) {
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV), sigdelset(&all, SIGBUS), sigdelset(&all, SIGFPE), sigdelset(&all, SIGILL);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, run_commands, channel);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error) pthread_detach(thread);
    return error;
}

int spawn_callback_thread(void) {
    Channel *channel = open_channel(worker_name, FOR_CALLBACKS);
    return channel ? start_command_thread(channel) : ENOMEM;
}

// The welcome has the worker's process id and its socket's name, and brings the file of shared memory.
static bool receive_welcome(Channel *channel) {
    int files[2] = {-1};
    memset(worker_name, 0, sizeof worker_name);
    if (!receive_all(channel->socket, channel->message, sizeof(Message), files) || files[0] < 0 ||
        channel->message->size >= sizeof worker_name ||
        !receive_all(channel->socket, worker_name, channel->message->size, files))
        return false;
    shared_file = move_up(files[0]);
    worker_pid = channel->message->a;
    prctl(PR_SET_PTRACER, worker_pid);  // so that Yama lets it read and write our memory directly
    *channel->message = (Message){.operation = DONE};
    return true;
}

static bool have_worker(void) {
    pthread_mutex_lock(&lock);
    if (!control && !lost) {
        control = open_channel(server_name, FOR_PROCESS);
        if (!control || !send_message(control) || !receive_welcome(control) || start_command_thread(control))
            disconnect("no worker could be had from `zluda-trace run`");
    }
    pthread_mutex_unlock(&lock);
    return !lost;
}

Channel *own_channel(void) {
    if (lost) return NULL;
    Channel *first = pthread_getspecific(thread_key), *channel = first;
    while (channel && (channel->waiting || channel->generation != generation)) channel = channel->next;
    if (channel || !have_worker()) return channel;
    if (!(channel = open_channel(worker_name, FOR_CALLS))) {
        disconnect("its worker cannot be reached");
        return NULL;
    }
    channel->next = first;
    pthread_setspecific(thread_key, channel);
    return exchange(channel) ? channel : NULL;
}

// A child gets a worker of its own, which `facts` tells whether the parent had begun to use CUDA.
static void after_fork(void) {
    if (control) close(control->socket), close(shared_file);
    control = NULL, lost = false, generation++;
    pthread_mutex_init(&lock, NULL);
    reset_registrations();
}

__attribute__((constructor)) static void prepare(void) {
    const char *name = getenv("ZLUDA_TRACE_SERVER");
    snprintf(server_name, sizeof server_name, "%s", name ? name : "");
    if (getenv("ZLUDA_TRACE_RECORDER")) facts |= RECORDED;
    pthread_key_create(&thread_key, close_channels);
    pthread_atfork(NULL, NULL, after_fork);
}
