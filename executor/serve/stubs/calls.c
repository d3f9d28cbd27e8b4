// What happens to a call that reaches a stub. Those that cannot be repeated here go to the worker.
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "channel.h"
#include "convention.h"

enum { DEEPEST_CONFIGURATION = 16, MISSING_CONFIGURATION = 52 };

// What <<<...>>> said. Launches nest when a kernel's argument is computed by a function that launches another.
typedef struct {
    uint32_t grid[3], block[3];
    uint64_t shared_bytes, stream;
} Configuration;

static __thread Configuration configurations[DEEPEST_CONFIGURATION];
static __thread unsigned depth;

static uint64_t push_configuration(const uint64_t *gpr) {
    if (depth == DEEPEST_CONFIGURATION) return 1;
    Configuration *top = &configurations[depth++];
    memcpy(top->grid, next_argument(&gpr, sizeof top->grid), sizeof top->grid);
    memcpy(top->block, next_argument(&gpr, sizeof top->block), sizeof top->block);
    top->shared_bytes = gpr[0], top->stream = gpr[1];
    return 0;
}

static uint64_t pop_configuration(const uint64_t *gpr) {
    if (!depth) return MISSING_CONFIGURATION;
    const Configuration *top = &configurations[--depth];
    memcpy((void *)gpr[0], top->grid, sizeof top->grid);
    memcpy((void *)gpr[1], top->block, sizeof top->block);
    *(uint64_t *)gpr[2] = top->shared_bytes, *(uint64_t *)gpr[3] = top->stream;
    return 0;
}

static Message *begin(Channel *channel, enum Operation operation, const Export *export, const ApiFrame *frame) {
    size_t length = strlen(export->name);
    *channel->message = (Message){operation, length, export->cuda, length, frame->gpr[0]};
    memcpy(channel->message->payload, export->name, length);
    return channel->message;
}

static const ApiPlan *plan_of(Channel *channel, Export *export, const ApiFrame *frame) {
    const ApiPlan *plan = __atomic_load_n(&export->plan, __ATOMIC_ACQUIRE);
    if (plan) return plan;
    Message *message = begin(channel, DESCRIBE, export, frame);
    Form *form = exchange(channel) ? malloc(message->size) : NULL;
    if (!form) return NULL;
    memcpy(form, message->payload, message->size);
    __atomic_store_n(&export->plan, plan = (const ApiPlan *)(form + 1), __ATOMIC_RELEASE);
    return plan;
}

bool store_outputs(const uint8_t *stores, size_t size) {
    for (const uint8_t *next = stores; next < stores + size;) {
        Span store;
        uint8_t probe;
        memcpy(&store, next, sizeof store);
        if (!api_read(NULL, &probe, store.address, 1)) return false;
        memcpy((void *)store.address, next + sizeof store, store.size);
        next += sizeof store + store.size;
    }
    return true;
}

uint64_t forward(Export *export, const ApiFrame *frame, Key *key) {
    Channel *channel = own_channel();
    const ApiPlan *plan = channel ? plan_of(channel, export, frame) : NULL;
    if (plan) {
        Message *message = begin(channel, CALL, export, frame);
        uint8_t *arguments = message->payload + message->size;
        size_t size = api_enter(plan, frame, arguments, MOST_PAYLOAD - message->size - sizeof key->data);
        if (repeat_exactly(export, arguments, size, key)) return 0;
        memcpy(arguments + size, key->data, key->size);
        message->size += size + key->size, message->b |= (uint64_t)key->size << 32;
        if (exchange(channel)) {
            if (message->c & INITIALIZED) __atomic_or_fetch(&facts, INITIALIZED, __ATOMIC_RELAXED);
            note_answer(message->c);
            return store_outputs(message->payload, message->size) ? message->a : message->b;
        }
    }
    return export->kind == RETURNS_TEXT ? (uintptr_t) "zluda-trace's worker has died" : (uint64_t)export->broken;
}

static uint64_t serve(Export *export, const ApiFrame *frame) {
    if (export->kind == PUSH) return push_configuration(frame->gpr);
    if (export->kind == POP) return pop_configuration(frame->gpr);
    Key key;
    if (repeat_by_form(export, frame, &key)) return 0;
    int saved_errno = errno, cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    uint64_t result;
    if (export->kind == PLAIN || export->kind == RETURNS_TEXT) {
        send_registrations();
        result = forward(export, frame, &key);
    } else {
        result = registration_call(export, frame);
    }
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
    return result;
}

__attribute__((visibility("hidden"))) void dispatch(Export *export, Registers *registers) {
    registers->frame.stack_low = registers->frame.stack_high = 0;
    registers->result[0] = serve(export, &registers->frame);
    const ApiPlan *plan = __atomic_load_n(&export->plan, __ATOMIC_ACQUIRE);
    if (plan && plan->returns == API_RETURNS_FLOATS) {  // The answer's two words are xmm0 and xmm1.
        const Channel *channel = own_channel();
        registers->result[2] = registers->result[0], registers->result[3] = channel ? channel->message->b : 0;
    }
}
