/* The calling thread's Python frames. Frameworks release the interpreter's lock before they launch, and CPython's
 * functions for frames need it. But a thread's frames stand still while it is in C, so they are read directly.
 */
#include "loaded_files.h"
#include "stacks.h"

/* Offsets into CPython's structures on x86-64, from each version's headers. */
typedef struct {
    int version;
    int state_frame, c_frame; /* from the thread's state to its frame, through a _PyCFrame unless that is -1 */
    int previous, code, position, owner;  /* in a frame */
    int file, name, first_line, bytecode; /* in a code object */
    int unit; /* the bytes that a position counts; 0 if it is a pointer into the bytecode */
} Layout;

static const Layout LAYOUTS[] = {
    {8, 24, -1, 24, 32, 104, 0, 104, 112, 40, 0, 1},     {9, 24, -1, 24, 32, 104, 0, 104, 112, 40, 0, 1},
    {10, 24, -1, 24, 32, 96, 0, 104, 112, 40, 0, 2},     {11, 56, 8, 48, 32, 56, 69, 112, 120, 72, 184, 0},
    {12, 56, 0, 8, 0, 56, 70, 112, 120, 68, 192, 0},     {13, 72, -1, 8, 0, 56, 70, 112, 120, 68, 200, 0},
    {14, 72, -1, 8, 0, 56, 74, 112, 120, 68, 208, 0},
};
enum { TYPE_OF_OBJECT = 8, FIRST_INTERNAL_OWNER = 3, REFERENCE_TAGS = 3, LONGEST_STRING = 4096 };

static const Layout *layout;
static bool found;
static const void *code_type;
static const char *(*thread_state)(void);
static int (*line_at)(const void *code, int offset);
static intptr_t (*length_of)(const void *string);
static uint32_t (*character_of)(const void *string, intptr_t index);

#define FIELD(Type, object, offset) (*(Type const *)((const char *)(object) + (offset)))

void find_python(void) {
    const char *(*version)(void);
    if (found || !(version = find_symbol("Py_GetVersion"))) return;
    /* Builds with no interpreter lock have other layouts. */
    int minor = strncmp(version(), "3.", 2) ? 0 : atoi(version() + 2);
    bool usual = minor && !strstr(version(), "free-threading");
    usual = usual && (code_type = find_symbol("PyCode_Type")) && (line_at = find_symbol("PyCode_Addr2Line")) &&
            (thread_state = find_symbol("PyGILState_GetThisThreadState")) &&
            (length_of = find_symbol("PyUnicode_GetLength")) && (character_of = find_symbol("PyUnicode_ReadChar"));
    for (size_t i = 0; usual && i < COUNT(LAYOUTS); i++)
        if (LAYOUTS[i].version == minor) __atomic_store_n(&layout, &LAYOUTS[i], __ATOMIC_RELEASE);
    found = true;
}

typedef struct {
    const char *frame, *code;
    int offset, count;
} Walk;

static Walk begin_walk(void) {
    const char *state = __atomic_load_n(&layout, __ATOMIC_ACQUIRE) ? thread_state() : NULL;
    const char *frame = state ? FIELD(char *, state, layout->state_frame) : NULL;
    return (Walk){frame && layout->c_frame >= 0 ? FIELD(char *, frame, layout->c_frame) : frame};
}

/* Sets the code and the offset into it of the next frame out. */
static bool walk_on(Walk *walk) {
    while (walk->frame && walk->count < MOST_FRAMES) {
        const char *frame = walk->frame;
        walk->frame = FIELD(char *, frame, layout->previous);
        if (layout->owner && FIELD(char, frame, layout->owner) >= FIRST_INTERNAL_OWNER) continue;
        walk->code = (const char *)(FIELD(uintptr_t, frame, layout->code) & ~(uintptr_t)REFERENCE_TAGS);
        if (!walk->code || FIELD(void *, walk->code, TYPE_OF_OBJECT) != code_type) continue;
        walk->offset = layout->unit ? FIELD(int, frame, layout->position) * layout->unit
                                    : FIELD(char *, frame, layout->position) - (walk->code + layout->bytecode);
        walk->count++;
        return true;
    }
    return false;
}

/* Code that is freed leaves its address to other code, so its names and its line count too. */
uint64_t hash_python_frames(uint64_t hash) {
    for (Walk walk = begin_walk(); walk_on(&walk);) {
        hash = mixed(hash, (uintptr_t)walk.code ^ (uint64_t)walk.offset << 44);
        uint64_t first_line = FIELD(int, walk.code, layout->first_line);
        hash = mixed(hash, FIELD(uintptr_t, walk.code, layout->file) ^ first_line << 44);
        hash = mixed(hash, FIELD(uintptr_t, walk.code, layout->name));
    }
    return hash;
}

/* In ASCII, with Python's own escapes. */
static void write_string(Text *text, const void *string) {
    for (intptr_t i = 0, length = MIN(length_of(string), LONGEST_STRING); i < length; i++) {
        uint32_t character = character_of(string, i);
        char shown[12] = {character};
        if (character < ' ' || character > '~' || character == '\\') snprintf(shown, sizeof shown, "\\U%08x", character);
        for (const char *letter = shown; *letter; letter++) PUSH(*text, *letter);
    }
    PUSH(*text, 0);
}

void write_python_frames(Text *text) {
    for (Walk walk = begin_walk(); walk_on(&walk);) {
        write_string(text, FIELD(void *, walk.code, layout->file));
        write_string(text, FIELD(void *, walk.code, layout->name));
        write_number(text, line_at(walk.code, walk.offset));
    }
}
