/* Footprints: the addresses that a launch or a library call may write. tracer/footprints works them out.
 *
 * Asking takes milliseconds, so answers are remembered, by the arguments that the recorder says they depend on.
 * Work is asked about only once scanning everything around it has cost as much as asking would.
 */
#include "internal.h"

enum { MOST_REMEMBERED = 1 << 16 };
static const uint64_t WORTH_ASKING_ON_A_GPU = 4ull << 30, WORTH_ASKING_ON_THE_CPU = 16 << 20;

/* A kernel, or a library function. */
typedef struct {
    bool is_unbounded; /* whatever its arguments */
    uint8_t *mask;
    size_t mask_size;
} Subject;

typedef struct {
    uint64_t words[8]; /* as ASK_FOOTPRINT takes them */
} Question;

typedef struct {
    uint64_t scanned; /* bytes, for want of an answer */
    bool is_answered, is_bounded;
    Footprint footprint;
    size_t key_size;
    uint8_t key[];
} Known;

static Map subjects, remembered, workspaces;
static size_t remembered_count;

static void forget_all(void) {
    for (size_t i = 0; i < remembered.capacity; i++) {
        Known *known = remembered.pairs[i].value;
        if (known) free(known->footprint.items), free(known);
    }
    free(remembered.pairs);
    remembered = (Map){0}, remembered_count = 0;
}

static Known *recall(const Subject *subject, const Question *question, const uint8_t *arguments, size_t size) {
    size = MIN(size, subject->mask_size);
    size_t key_size = sizeof *question + size;
    Known *wanted = zeroed(sizeof *wanted + key_size);
    memcpy(wanted->key, question, sizeof *question);
    for (size_t i = 0; i < size; i++) wanted->key[sizeof *question + i] = arguments[i] & subject->mask[i];
    uint64_t hash = 0;
    for (size_t at = 0; at < key_size; at += PAGE) hash = 3 * hash + hash_page(wanted->key + at, MIN(PAGE, key_size - at));
    Known *known = map_get(&remembered, hash |= 1);
    if (known && known->key_size == key_size && !memcmp(known->key, wanted->key, key_size))
        return free(wanted), known;
    if (known) free(known->footprint.items), free(map_take(&remembered, hash));
    if (++remembered_count > MOST_REMEMBERED) forget_all();
    wanted->key_size = key_size;
    map_set(&remembered, hash, wanted);
    return wanted;
}

static bool find_footprint(Question question, const void *arguments, size_t size, Footprint *found) {
    if (under_layer || is_cheap_to_scan_all()) return false; /* a layer may not do what the PTX says */
    uint64_t id = 2 * question.words[1] + question.words[0];
    Subject *subject = map_get(&subjects, id);
    if (!subject) map_set(&subjects, id, subject = zeroed(sizeof *subject));
    if (subject->is_unbounded) return false;
    Known *known = recall(subject, &question, arguments, size);
    if (!known->is_answered) {
        known->scanned += cost_of_private_memory();
        if (known->scanned < (session[SESSION_NATIVE] ? WORTH_ASKING_ON_A_GPU : WORTH_ASKING_ON_THE_CPU))
            return false;
        Answer answer = ask(ASK_FOOTPRINT, question.words, COUNT(question.words), arguments, size, NULL, 0);
        if (!answer.block || (subject->is_unbounded = !answer.word_count)) return free(answer.block), false;
        size_t count = answer.words[1], bytes = count * sizeof *known->footprint.items;
        if (!subject->mask) {
            subject->mask = copy_of(answer.bytes + bytes, subject->mask_size = answer.size - bytes);
            known = recall(subject, &question, arguments, size);
        }
        known->is_answered = true, known->is_bounded = answer.words[0];
        known->footprint = (Footprint){copy_of(answer.bytes, bytes), count, count};
        free(answer.block);
    }
    EACH(range, known->footprint) PUSH(*found, *range);
    return known->is_bounded;
}

bool find_launch_footprint(const Launch *launch, Footprint *found) {
    const uint32_t *grid = launch->grid, *block = launch->block;
    Question question = {{false, launch->kernel->id, grid[0], grid[1], grid[2], block[0], block[1], block[2]}};
    return find_footprint(question, launch->parameters, launch->size, found);
}

/* A graph runs with the workspace that the handle had when it was captured, which may be gone from it. */
bool find_library_footprint(const LibraryCall *library, Footprint *found) {
    const LibraryArguments *arguments = library->arguments;
    Question question = {{true, arguments->function}};
    if (library->call != arguments->call || !find_footprint(question, arguments->words, 8 * arguments->count, found))
        return false;
    const AddressRange *workspace = map_get(&workspaces, arguments->words[0]);
    if (workspace) PUSH(*found, *workspace);
    return true;
}

void set_workspace(Handle handle, uint64_t address, uint64_t size) {
    AddressRange *workspace = map_get(&workspaces, handle);
    if (!workspace && handle) map_set(&workspaces, handle, workspace = zeroed(sizeof *workspace));
    if (workspace) *workspace = (AddressRange){address, size};
}

/* The pages of device memory under a footprint. */
void list_footprint(const Footprint *footprint, PageList *pages) {
    EACH(range, *footprint)
        for (size_t i = allocation_index(range->address); range->size && i < allocations.count; i++) {
            Allocation *allocation = allocations.items[i];
            if (allocation->address > range->address && allocation->address - range->address >= range->size) break;
            if (is_private(allocation)) PUSH(*pages, pages_under(allocation, range->address, range->size));
        }
}

/* What a library's kernel may write besides: the library's own allocations, and its module's variables. */
void list_library_memory(const Module *module, PageList *pages) {
    EACH(each, allocations)
        if (is_private(*each) && ((*each)->of_library || (*each)->module == module)) PUSH(*pages, whole(*each));
}
