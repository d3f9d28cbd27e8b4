/* The live allocations, and the calls that make and end them. Their contents are scanned when work first
 * needs them, so memory that is overwritten whole never has its old contents stored.
 */
#include "tables.h"

Allocations allocations;
void (*before_removal)(Allocation *allocation);

size_t allocation_index(uint64_t address) {
    size_t low = 0, high = allocations.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        const Allocation *allocation = allocations.items[middle];
        if (allocation->address + allocation->size <= address) low = middle + 1;
        else high = middle;
    }
    return low;
}

Allocation *first_within(uint64_t address, uint64_t size) {
    size_t index = allocation_index(address);
    return index < allocations.count && allocations.items[index]->address < address + size
               ? allocations.items[index]
               : NULL;
}

Allocation *allocation_at(uint64_t address) { return first_within(address, 1); }

uint64_t remove_allocation(uint64_t call, uint64_t step, Allocation *allocation) {
    if (!step) step = plain_step(call, STEP_FREE);
    size_t index = allocation_index(allocation->address);
    emit(EVENT_FREE, WORDS(step, allocation->id), NULL, 0);
    before_removal(allocation);
    if (allocation->kind == MEMORY_ARRAY) forget_array(allocation);
    REMOVE(allocations, index);
    free(allocation->hashes);
    free(allocation->pointees.items);
    free(allocation);
    return step;
}

void remove_range(uint64_t call, uint64_t address, uint64_t size) {
    uint64_t step = 0;
    for (Allocation *allocation; (allocation = first_within(address, size));)
        step = remove_allocation(call, step, allocation);
}

Allocation *add_allocation(uint64_t call, uint64_t step, Allocation wanted, const char *name) {
    if (!wanted.size || !wanted.address) return NULL;
    /* Whatever was here has ended in some way that we did not see. */
    if (!step) remove_range(call, wanted.address, wanted.size), step = plain_step(call, STEP_ALLOCATE);
    for (Allocation *old; (old = first_within(wanted.address, wanted.size));)
        remove_allocation(call, step, old);
    Allocation *made = copy_of(&wanted, sizeof wanted);
    made->id = next_id(SESSION_ALLOCATIONS);
    if (made->module) made->module->has_variables = true;
    made->shared |= made->exported || made->kind == MEMORY_PINNED || made->kind == MEMORY_MANAGED;
    size_t index = allocation_index(made->address);
    INSERT(allocations, index, made);
    const Shape *shape = &made->shape;
    emit(EVENT_ALLOCATE,
         WORDS(step, made->id, made->context ? made->context->device : 0, made->kind, made->address,
               made->size, made->module ? made->module->id : 0, shape->width, shape->height, shape->depth,
               shape->format, shape->channels, shape->flags, shape->levels),
         name, name ? strlen(name) : 0);
    if (made->shared && made->kind != MEMORY_PINNED && made->kind != MEMORY_MANAGED)
        emit(EVENT_SHARED, WORDS(made->id), NULL, 0);
    if ((made->of_library = thread.in_blas)) mark_scratch(made->address, made->size);
    return made;
}

void mark_scratch(uint64_t address, uint64_t size) {
    Allocation *it = allocation_at(address);
    if (!it || it->address != address || it->size > size || it->kind != MEMORY_DEVICE) return;
    if (it->is_scratch || it->holds_data || it->shared || session[SESSION_SCRATCH]) return;
    it->is_scratch = true;
    emit(EVENT_SCRATCH, WORDS(it->id), NULL, 0);
}
