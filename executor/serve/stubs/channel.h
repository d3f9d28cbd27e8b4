// What the stubs and the worker say to each other. executor/serve/protocol.py is the other end.
//
// Each channel is a stream socket on which the two sides take turns. A thread of the program sends CALL, carries
// out whatever commands come back, answering each with DONE, and goes on once it gets ANSWER.
#ifndef ZLUDA_TRACE_CHANNEL_H
#define ZLUDA_TRACE_CHANNEL_H

#include <stdbool.h>

#include "marshal.h"

#pragma GCC visibility push(hidden)

enum { MOST_PAYLOAD = 16 << 20, SCRATCH_BYTES = 16 << 20 };

enum Operation {
    // From the program.
    HELLO,     // a: the Purpose; b: the driver's first stub, or the thread's scratch memory; c: Facts
    DESCRIBE,  // a: the CUDA version; payload: an export. The answer's payload is its plan.
    CALL,      // a: the CUDA version; b: the length of the export's name; c: location 0; payload: name, arguments
    DONE,      // a: the command's result; b: errno
    // From the worker.
    ANSWER,   // a: the result; b: the result if a store fails; c: Facts; payload: stores (address, size, bytes)
    INVOKE,   // a: a function; b: how many locations; payload: those, and an image for the scratch memory
    READ,     // a: address; b: size
    WRITE,    // a: address; payload
    PRINT,    // a: 1 or 2; payload
    RESERVE,  // a: alignment; b: size
    RELEASE,  // a: address; b: size
    SHARE,    // a: alignment; b: size
    ADOPT,    // a: address; b: size
    RESTORE,  // a: address; b: size
    ADOPTED,  // payload: address and size of all that is adopted now
    SPAWN,    // start a thread for callbacks
};

enum Purpose { FOR_PROCESS, FOR_CALLS, FOR_CALLBACKS };
enum Facts { INITIALIZED = 1, RECORDED = 2 };

typedef struct {
    uint32_t operation, size;
    uint64_t a, b, c;
    uint8_t payload[];
} Message;

typedef struct Channel {
    int socket;
    unsigned generation;   // a fork starts a new one
    bool waiting;          // so a call that arrives now comes from a signal handler
    struct Channel *next;  // for such a call
    Message *message;
    uint8_t *scratch;
} Channel;

enum Kind { PLAIN, RETURNS_TEXT, REGISTER_BINARY, REGISTER, USE_BINARY, UNREGISTER_BINARY, PUSH, POP };

// One for each stub; stub.h lays it out.
typedef struct {
    const char *name;
    const ApiPlan *plan;  // asked for at the first call
    int32_t broken;       // its result once the worker is gone
    uint16_t cuda, kind;
} Export;

// connection.c
extern unsigned generation, facts;
extern int shared_file, worker_pid;
Channel *own_channel(void);
bool exchange(Channel *channel);
int spawn_callback_thread(void);

// commands.c
void obey(Channel *channel);

// memory.c
void *reserve(size_t size, size_t alignment);
void *share(size_t size, size_t alignment);
bool adopt(uint64_t address, size_t size);
bool restore(uint64_t address, size_t size);
bool note_adopted(const void *spans, size_t size);

// pause.c: gives what `work` gave, which is 0 or an errno, or EPERM if the threads cannot be stopped.
int while_paused(int (*work)(void *), void *argument);

// calls.c
uint64_t forward(Export *export, const ApiFrame *frame);

// registration.c
uint64_t registration_call(Export *export, const ApiFrame *frame);
void send_registrations(void);
void reset_registrations(void);

// entry.S
uint64_t invoke(uint64_t function, const uint64_t *locations, uint64_t count);
extern const char first_stub[];

#pragma GCC visibility pop

#endif
