// The __cudaRegister* calls that a program makes before main. They are kept here, and sent before the next call of
// any other kind. So a process that never uses CUDA needs no worker, and a forked child can tell its own worker
// what its parent registered.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "channel.h"

enum { STACK_WORDS = 4 };  // __cudaRegisterFunction has the most

typedef struct Saved {
    Export *export;
    ApiFrame frame;
    uint64_t stack[STACK_WORDS];
    struct Saved *next;
} Saved;

typedef struct {
    uint64_t host, name;
} Symbol;

// Its address is the handle that the program has.
typedef struct Binary {
    uint64_t image;   // first, as programs may look behind the handle
    uint64_t handle;  // the worker's; 0 until it has been sent
    Saved *first, **end, **unsent;
    struct Binary *next;
} Binary;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static Binary *binaries, **binaries_end = &binaries;
static bool pending;

static void save(Binary *binary, Export *export, const ApiFrame *frame) {
    Saved *saved = calloc(1, sizeof *saved);
    if (!saved) abort();
    saved->export = export;
    saved->frame = *frame;
    saved->frame.stack = memcpy(saved->stack, frame->stack, sizeof saved->stack);
    *binary->end = saved, binary->end = &saved->next;
    __atomic_store_n(&pending, true, __ATOMIC_RELEASE);
}

static uint64_t forward_for(const Binary *binary, Export *export, ApiFrame frame) {
    frame.gpr[0] = binary->handle;
    return forward(export, &frame, &(Key){0});
}

// Libraries register tens of thousands of kernels and variables, so these are sent many to a message.
static void send_symbols(const Binary *binary, enum Kind kind) {
    Channel *channel = own_channel();
    for (const Saved *saved = *binary->unsent; channel && saved;) {
        Message *message = channel->message;
        *message = (Message){SYMBOLS, 0, binary->handle, kind, 0};
        for (; saved && message->size + sizeof(Symbol) <= MOST_PAYLOAD; saved = saved->next) {
            if (saved->export->kind != kind) continue;
            Symbol symbol = {saved->frame.gpr[1], saved->frame.gpr[3]};
            memcpy(message->payload + message->size, &symbol, sizeof symbol);
            message->size += sizeof symbol;
        }
        if (message->size && !exchange(channel)) return;
    }
}

static void send_binary(Binary *binary) {
    if (binary->unsent == &binary->first) {
        binary->unsent = &binary->first->next;
        binary->handle = forward(binary->first->export, &binary->first->frame, &(Key){0});
    }
    send_symbols(binary, REGISTER_FUNCTION);
    send_symbols(binary, REGISTER_VARIABLE);
    for (Saved *saved; (saved = *binary->unsent);) {
        binary->unsent = &saved->next;
        if (saved->export->kind == REGISTER) forward_for(binary, saved->export, saved->frame);
    }
}

void send_registrations(void) {
    if (!__atomic_load_n(&pending, __ATOMIC_ACQUIRE)) return;
    pthread_mutex_lock(&lock);
    for (Binary *binary = binaries; binary; binary = binary->next)
        if (*binary->unsent) send_binary(binary);
    __atomic_store_n(&pending, false, __ATOMIC_RELEASE);
    pthread_mutex_unlock(&lock);
}

void reset_registrations(void) {
    lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    for (Binary *binary = binaries; binary; binary = binary->next) binary->handle = 0, binary->unsent = &binary->first;
    pending = binaries != NULL;
}

static Binary *add_binary(uint64_t image) {
    Binary *binary = calloc(1, sizeof *binary);
    if (!binary) abort();
    binary->image = image;
    binary->end = binary->unsent = &binary->first;
    *binaries_end = binary, binaries_end = &binary->next;
    return binary;
}

static void remove_binary(Binary *binary) {
    Binary **link = &binaries;
    while (*link != binary) link = &(*link)->next;
    if (!(*link = binary->next)) binaries_end = link;
    for (Saved *saved = binary->first, *next; saved; saved = next) next = saved->next, free(saved);
    free(binary);
}

uint64_t registration_call(Export *export, const ApiFrame *frame) {
    Binary *binary = (Binary *)frame->gpr[0];
    if (export->kind == USE_BINARY) {
        send_registrations();
        return forward_for(binary, export, *frame);
    }
    pthread_mutex_lock(&lock);
    if (export->kind == REGISTER_BINARY) binary = add_binary(frame->gpr[0]);
    Binary before = *binary;
    if (export->kind == UNREGISTER_BINARY)
        remove_binary(binary);
    else
        save(binary, export, frame);
    pthread_mutex_unlock(&lock);
    if (export->kind != UNREGISTER_BINARY) return (uintptr_t)binary;
    return before.handle ? forward_for(&before, export, *frame) : 0;
}
