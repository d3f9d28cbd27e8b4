// The program's channels to its worker. The first call gets a worker from `run`; that first channel then stays
// open for the worker's commands, and the worker ends when it closes. Each calling thread has a channel of its own.
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "channel.h"
#include "connect.h"
#include "helper_threads.h"
#include "pages.h"
#include "this_process.h"

enum { CHANNEL_BYTES = sizeof(Message) + MOST_PAYLOAD + SCRATCH_BYTES };

unsigned generation = 1, facts;
_Atomic bool worker_is_gone;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_key_t thread_key;
static char server_name[LISTENER_NAME_BYTES], worker_name[LISTENER_NAME_BYTES];
static Channel *control;
static bool lost;

static void disconnect(const char *why) {
    worker_is_gone = true;
    if (!__atomic_exchange_n(&lost, true, __ATOMIC_SEQ_CST))
        fprintf(stderr, "zluda-trace: %s; every CUDA call of process %d fails from now on\n", why, process_id());
}

static void close_channels(void *first) {
    for (Channel *channel = first, *next; channel; channel = next) {
        next = channel->next;
        if (channel->socket >= 0) close_handle(channel->socket);
        if (channel->message) unmap_pages(channel->message, CHANNEL_BYTES);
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
        size_t got = receive_some(channel->socket, (char *)message + have, room);
        if (!got) return false;
        have += got;
    }
    return true;
}

// Connects, and leaves the greeting in the channel's message.
static Channel *open_channel(const char *name, enum Purpose purpose) {
    Channel *channel = calloc(1, sizeof *channel);
    if (!channel) return NULL;
    channel->generation = generation;
    channel->socket = keep_handle(connect_to_listener(name, NULL));
    channel->message = map_pages(CHANNEL_BYTES);
    if (!channel->message || channel->socket < 0) {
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

static void *await_commands(void *channel) {
    if (receive_message(channel)) run_command(channel), round_trip(channel);
    worker_is_gone = true;  // so the next call goes to it, and finds that out
    return NULL;
}

int spawn_callback_thread(void) {
    Channel *channel = open_channel(worker_name, FOR_CALLBACKS);
    if (!channel) return ENOMEM;
    channel->next = control->next, control->next = channel;
    return start_helper_thread(run_commands, channel);
}

// Or the worker would wait for ever for threads that are gone.
static void hang_up_helpers(void) {
    for (Channel *channel = control; channel && channel->socket >= 0; channel = channel->next)
        close_handle(channel->socket), channel->socket = -1;
}

// The welcome has the worker's process id and its listener's name.
static bool receive_welcome(Channel *channel) {
    const Message *welcome = channel->message;
    memset(worker_name, 0, sizeof worker_name);
    return receive_all(channel->socket, channel->message, sizeof(Message)) && welcome->size < sizeof worker_name &&
           receive_all(channel->socket, worker_name, welcome->size) && begin_sharing(channel->socket, welcome->a);
}

// A recorder is to see the driver's calls under the runtime's, so under one every call goes to the worker.
static void open_ring(void) {
    Channel *channel = facts & RECORDED ? NULL : open_channel(worker_name, FOR_RING);
    if (channel && send_message(channel)) begin_repeating(channel->socket), channel->socket = -1;
    close_channels(channel);
}

static bool have_worker(void) {
    pthread_mutex_lock(&lock);
    if (!control && !lost) {
        control = open_channel(server_name, FOR_PROCESS);
        if (!control || !send_message(control) || !receive_welcome(control) ||
            start_helper_thread(await_commands, control))
            disconnect("no worker could be had from `zluda-trace run`");
        else
            open_ring();
    }
    pthread_mutex_unlock(&lock);
    return !lost;
}

Channel *own_channel(void) {
    if (lost) return NULL;
    if (is_last_thread_at_exit()) hang_up_helpers();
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
    if (control) close_handle(control->socket);
    control = NULL, lost = worker_is_gone = false, generation++;
    forget_ring();
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    reset_registrations();
}

__attribute__((constructor)) static void prepare(void) {
    char recorder[LISTENER_NAME_BYTES];
    read_variable("ZLUDA_TRACE_SERVER", server_name, sizeof server_name);
    if (read_variable("ZLUDA_TRACE_RECORDER", recorder, sizeof recorder)) facts |= RECORDED;
    pthread_key_create(&thread_key, close_channels);
    pthread_atfork(NULL, NULL, after_fork);
}
