// What the stubs and the worker say to each other. The other end is executor/serve/protocol.py,
// from which protocol.h is generated.
//
// Each channel is a connection on which the two sides take turns. A thread of the program sends CALL, carries
// out whatever commands come back, answering each with DONE, and goes on once it gets ANSWER.
#pragma once

#include <stdbool.h>

#include "protocol.h"
#include "registers.h"

#pragma GCC visibility push(hidden)

enum { SCRATCH_BYTES = 16 << 20 };

typedef struct {
    uint32_t operation, size;
    uint64_t a, b, c;
    uint8_t payload[];
} Message;

typedef struct {
    uint64_t address, size;
} Span;

typedef struct Channel {
    int socket;
    unsigned generation;   // a fork starts a new one
    bool waiting;          // so a call that arrives now comes from a signal handler
    struct Channel *next;  // for such a call
    Message *message;
    uint8_t *scratch;
} Channel;

// One for each stub; stub.h lays it out.
typedef struct {
    const char *name;
    const ApiPlan *plan;  // asked for at the first call
    int32_t broken;       // its result once the worker is gone
    uint16_t cuda, kind;
} Export;

// connection.c
extern unsigned generation, facts;
Channel *own_channel(void);
bool exchange(Channel *channel);
int spawn_callback_thread(void);

// commands.c
void run_command(Channel *channel);

// memory.c, of which each system has its own
bool begin_sharing(int socket, int worker);                       // takes what follows the worker's welcome
int run_memory_command(const Message *command, uint64_t *result);  // gives 0 or an errno

// calls.c
uint64_t forward(Export *export, const ApiFrame *frame);

// registration.c
uint64_t registration_call(Export *export, const ApiFrame *frame);
void send_registrations(void);
void reset_registrations(void);

// stub.h
extern const char first_stub[];

#pragma GCC visibility pop
