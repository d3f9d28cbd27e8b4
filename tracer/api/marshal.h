// Writes a call's arguments as the blob of tracer/format/arguments.py, from the caller's registers and stack.
// It follows a table that plan.py makes for each function. It allocates nothing, takes no lock, leaves errno
// alone, and never faults: memory that the host cannot read, such as a device's, is left out.
#ifndef ZLUDA_TRACE_MARSHAL_H
#define ZLUDA_TRACE_MARSHAL_H

#include <stddef.h>
#include <stdint.h>

#define API_MIN_CAPACITY 512

// A call as it arrived. Locations are numbered as in abi.py.
typedef struct {
    uint64_t gpr[6];
    uint64_t sse[8];
    const uint64_t *stack;  // the first argument on the stack
    // The thread's stack, or zeros. Memory there is read as it is; any other page costs a system call first.
    uintptr_t stack_low, stack_high;
} ApiFrame;

// 0, or an address in the heap that `brk` grows. Memory from there to the break is read as it is, too.
extern uintptr_t api_heap_start;

// Then come `word_count` ApiWords, `slot_count` ApiSlots, and the ApiSizes that operands refer to.
typedef struct {
    uint8_t word_count, slot_count, stack_words, returns;
} ApiPlan;

typedef struct {
    uint8_t location;
    uint8_t width;  // in bytes; 0 for a structure, whose word is 0
    uint16_t unused;
} ApiWord;

#define API_ITSELF 0xFFFF

typedef struct {
    uint8_t location, width;
    uint16_t offset;  // where the value is behind the pointer at `location`, or API_ITSELF
    uint16_t sizes_offset, size_count;  // a look-up for the value, from the plan's start; its default is first
} ApiOperand;

typedef struct {
    uint32_t key, size;
} ApiSize;

enum {
    API_BYTES, API_STRING, API_STRINGS, API_SCALARS, API_REGISTERS, API_STACK,
    API_RESULT, API_RESULT_BYTES, API_RESULT_STRING
};
enum { API_RETURNS_STATUS = 1, API_RETURNS_FLOATS = 2 };
enum { API_ON_ENTRY = 1, API_ON_SUCCESS = 2, API_ON_FAILURE = 4 };

typedef struct {
    uint8_t source, when, factor_count;
    uint8_t last_location;  // of a structure in two registers
    uint32_t unit;          // its size is this times the factors
    ApiOperand address, factors[2];
} ApiSlot;

static inline uint64_t api_location(const ApiFrame *frame, unsigned location) {
    return location < 6 ? frame->gpr[location] : location < 14 ? frame->sse[location - 6] : frame->stack[location - 14];
}

static inline uint64_t api_narrow(uint64_t value, unsigned width) {
    return width >= 8 ? value : value & ((UINT64_C(1) << 8 * width) - 1);
}

static inline uint64_t api_word(const ApiPlan *plan, const ApiFrame *frame, unsigned index) {
    const ApiWord *word = (const ApiWord *)(plan + 1) + index;
    return api_narrow(api_location(frame, word->location), word->width);
}

// `result` is rax, or the address of a copy of a floating-point result.
// A function that returns no status has status 0.
static inline int32_t api_status(const ApiPlan *plan, uint64_t result) {
    return plan->returns == API_RETURNS_STATUS ? (int32_t)result : 0;
}

// Both return how many bytes they wrote, and leave out a pointee that does not fit. `capacity` is at least
// API_MIN_CAPACITY for api_enter. What api_exit writes goes after what api_enter wrote.
size_t api_enter(const ApiPlan *plan, const ApiFrame *frame, uint8_t *out, size_t capacity);
size_t api_exit(const ApiPlan *plan, const ApiFrame *frame, uint64_t result, uint8_t *out, size_t capacity);

// After api_enter, for a slot whose length no argument holds. These bytes replace what was written for it.
size_t api_add_input(unsigned slot, uint64_t address, size_t size, uint8_t *out, size_t capacity);

// Copies up to the first page that cannot be read, and returns how many bytes that was. `frame` may be NULL.
size_t api_read(const ApiFrame *frame, void *destination, uint64_t address, size_t size);

#endif
