#include "marshal.h"

#include <string.h>

#include "pages.h"
#include "this_process.h"

#define PAGE UINT64_C(4096)
#define LONGEST_HEADING 12  // a tag and a length

uintptr_t api_heap_start;

// How many of these bytes can be read, from the first on.
static size_t readable(const ApiFrame *frame, uint64_t address, size_t size) {
    if (address < PAGE) return 0;
    if (frame) {
        uintptr_t top = (uintptr_t)frame->stack;
        if (frame->stack_low <= top && top <= address && address < frame->stack_high &&
            size <= frame->stack_high - address)
            return size;
    }
    if (api_heap_start && api_heap_start <= address) {
        uintptr_t end = heap_end();
        if (address < end && size <= end - address) return size;
    }
    size_t done = 0;
    while (done < size && is_readable(address + done)) done += PAGE - (address + done) % PAGE;
    return done < size ? done : size;
}

size_t api_read(const ApiFrame *frame, void *destination, uint64_t address, size_t size) {
    size = readable(frame, address, size);
    if (size) memcpy(destination, (const void *)address, size);
    return size;
}

static size_t string_length(const ApiFrame *frame, uint64_t address, size_t limit) {
    size_t length = 0;
    while (length < limit) {
        size_t span = PAGE - (address + length) % PAGE;
        if (span > limit - length) span = limit - length;
        if (!readable(frame, address + length, span)) break;
        const char *end = memchr((const char *)address + length, 0, span);
        if (end) return (uintptr_t)end - address;
        length += span;
    }
    return length;
}

static uint8_t *put_number(uint8_t *out, uint64_t value) {
    for (; value >= 0x80; value >>= 7) *out++ = (uint8_t)value | 0x80;
    *out++ = (uint8_t)value;
    return out;
}

static uint64_t operand_value(const ApiFrame *frame, const ApiOperand *operand) {
    uint64_t word = api_location(frame, operand->location), value = 0;
    if (operand->offset == API_ITSELF) return api_narrow(word, operand->width);
    return word && api_read(frame, &value, word + operand->offset, operand->width) == operand->width ? value : 0;
}

static uint64_t factor_value(const ApiPlan *plan, const ApiFrame *frame, const ApiOperand *operand) {
    uint64_t value = operand_value(frame, operand);
    if (!operand->size_count) return value >> (8 * operand->width - 1) ? 0 : value;  // a negative count is none
    const ApiSize *sizes = (const ApiSize *)((const char *)plan + operand->sizes_offset);
    for (unsigned i = 1; i < operand->size_count; i++)
        if (sizes[i].key == value) return sizes[i].size;
    return sizes[0].size;
}

static uint64_t slot_size(const ApiPlan *plan, const ApiFrame *frame, const ApiSlot *slot) {
    uint64_t size = slot->unit;
    for (unsigned i = 0; i < slot->factor_count; i++)
        if (__builtin_mul_overflow(size, factor_value(plan, frame, &slot->factors[i]), &size)) return UINT64_MAX;
    return size;
}

static uint8_t *put_bytes(uint8_t *out, const uint8_t *end, unsigned tag, const void *data, size_t size) {
    if (size + LONGEST_HEADING > (size_t)(end - out)) return out;
    out = put_number(put_number(out, tag), size);
    memcpy(out, data, size);
    return out + size;
}

// For bytes that were gathered past the place for their heading: they are moved up to it.
static uint8_t *put_gathered(uint8_t *out, unsigned tag, const uint8_t *first, const uint8_t *next) {
    out = put_number(put_number(out, tag), next - first);
    memmove(out, first, next - first);
    return out + (next - first);
}

static uint8_t *put_strings(const ApiFrame *frame, uint8_t *out, const uint8_t *end, unsigned tag,
                            const uint64_t *strings, size_t count) {
    uint8_t *first = out + LONGEST_HEADING, *next = first;
    for (size_t i = 0; i < count; i++) {
        if (next >= end) return out;
        size_t length = string_length(frame, strings[i], end - next);
        if (length == (size_t)(end - next)) return out;
        if (length) memcpy(next, (const void *)strings[i], length);
        next[length] = 0;
        next += length + 1;
    }
    return put_gathered(out, tag, first, next);
}

// Each of these pointers that the host can read, and the eight bytes behind it.
static uint8_t *put_scalars(const ApiFrame *frame, uint8_t *out, const uint8_t *end, unsigned tag,
                            const uint64_t *pointers, size_t count) {
    uint8_t *first = out + LONGEST_HEADING, *next = first;
    for (size_t i = 0; i < count; i++) {
        uint64_t pair[2] = {pointers[i], 0};
        if (!api_read(frame, &pair[1], pair[0], sizeof pair[1])) continue;
        if (sizeof pair > (size_t)(end - next)) return out;
        memcpy(next, pair, sizeof pair);
        next += sizeof pair;
    }
    return next == first ? out : put_gathered(out, tag, first, next);
}

static uint8_t *put_slot(const ApiPlan *plan, const ApiFrame *frame, uint64_t result, const ApiSlot *slot,
                         unsigned tag, uint8_t *out, const uint8_t *end) {
    size_t room = end - out;
    if (room < LONGEST_HEADING) return out;
    switch (slot->source) {
    case API_REGISTERS: {
        uint64_t parts[2] = {api_location(frame, slot->address.location), api_location(frame, slot->last_location)};
        return put_bytes(out, end, tag, parts, slot->unit);
    }
    case API_STACK:
        return put_bytes(out, end, tag, frame->stack + (slot->address.location - 14), slot->unit);
    case API_RESULT:
        return put_bytes(out, end, tag, &result, slot->unit < 8 ? slot->unit : 8);
    }
    uint64_t address = slot->source >= API_RESULT ? result : operand_value(frame, &slot->address);
    uint64_t size = slot_size(plan, frame, slot);
    if (!address) return out;
    if (slot->source == API_STRING || slot->source == API_RESULT_STRING) {
        size = string_length(frame, address, size < room ? size : room);
        return size || readable(frame, address, 1) ? put_bytes(out, end, tag, (const void *)address, size) : out;
    }
    if (size > room) return out;
    size_t found = readable(frame, address, size);
    if (size && !found) return out;
    if (slot->source == API_STRINGS) return put_strings(frame, out, end, tag, (const uint64_t *)address, found / 8);
    if (slot->source == API_SCALARS) return put_scalars(frame, out, end, tag, (const uint64_t *)address, found / 8);
    return put_bytes(out, end, tag, (const void *)address, found);
}

static inline uint8_t *put_slots(const ApiPlan *plan, const ApiFrame *frame, uint64_t result, unsigned when,
                                 uint8_t *out, const uint8_t *end) {
    const ApiSlot *slots = (const ApiSlot *)((const ApiWord *)(plan + 1) + plan->word_count);
    for (unsigned i = 0; i < plan->slot_count; i++)
        if (slots[i].when & when)
            out = put_slot(plan, frame, result, &slots[i], 2 * i + (when != API_ON_ENTRY), out, end);
    return out;
}

size_t api_enter(const ApiPlan *plan, const ApiFrame *frame, uint8_t *out, size_t capacity) {
    uint8_t *next = put_number(out, plan->word_count);
    for (unsigned i = 0; i < plan->word_count; i++) next = put_number(next, api_word(plan, frame, i));
    return put_slots(plan, frame, 0, API_ON_ENTRY, next, out + capacity) - out;
}

size_t api_add_input(unsigned slot, uint64_t address, size_t size, uint8_t *out, size_t capacity) {
    if (!size || readable(NULL, address, size) < size) return 0;
    return put_bytes(out, out + capacity, 2 * slot, (const void *)address, size) - out;
}

size_t api_exit(const ApiPlan *plan, const ApiFrame *frame, uint64_t result, uint8_t *out, size_t capacity) {
    unsigned when = api_status(plan, result) ? API_ON_FAILURE : API_ON_SUCCESS;
    return put_slots(plan, frame, result, when, out, out + capacity) - out;
}
