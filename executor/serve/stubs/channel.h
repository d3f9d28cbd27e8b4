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
    struct Channel *next;  // for such a call; after the first channel, those for callbacks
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

// Where an argument is: in a location's word, or where that points to. ring/forms.py makes these.
typedef struct {
    uint8_t location, width, indirect;
    uint32_t offset;
} Field;

// How an export's calls are repeated. The first three fields may change from call to call.
typedef struct {
    _Alignas(8) uint8_t kind;
    uint8_t field_count, unit, blocking;
    _Alignas(8) Field fields[MOST_FIELDS];
} Form;

// It lies before the plan.
static inline const Form *form_of(const Export *export) { return (const Form *)export->plan - 1; }

typedef struct {
    uint32_t size;  // 0 if the call has none
    uint8_t data[GRANT_BYTES];
} Key;

// connection.c
extern unsigned generation, facts;
extern _Atomic bool worker_is_gone;
Channel *own_channel(void);
bool exchange(Channel *channel);
int spawn_callback_thread(void);

// commands.c
void run_command(Channel *channel);

// memory.c, of which each system has its own
bool begin_sharing(int socket, int worker);                       // takes what follows the worker's welcome
int run_memory_command(const Message *command, uint64_t *result);  // gives 0 or an errno

// calls.c
uint64_t forward(Export *export, const ApiFrame *frame, Key *key);
bool store_outputs(const uint8_t *stores, size_t size);

// repeat.c. The last two give true if the call has succeeded, and otherwise leave its key for the worker.
void begin_repeating(int socket);
void forget_ring(void);
void note_answer(uint64_t answered);
bool repeat_by_form(const Export *export, const ApiFrame *frame, Key *key);
bool repeat_exactly(const Export *export, const void *arguments, size_t size, Key *key);

// registration.c
uint64_t registration_call(Export *export, const ApiFrame *frame);
void send_registrations(void);
void reset_registrations(void);

// stub.h
extern const char first_stub[];

#pragma GCC visibility pop
