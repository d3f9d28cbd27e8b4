/* NVTX ranges. NVTX is a header that is compiled into its users, so there is nothing to hook: it loads the
 * library that NVTX_INJECTION64_PATH names, and lets that fill in its table of functions.
 */
#include <fnmatch.h>
#include <stdio.h>
#include <wchar.h>

#include "export.h"
#include "handlers/handlers.h"

enum { CALLBACKS_TABLE = 1, CORE = 1, DOMAINS = 5 };
enum { ASCII = 1, WIDE, REGISTERED };

typedef struct {
    uint8_t others[32];
    int32_t message_type;
    const void *message;
} Attributes;

typedef struct {
    uint64_t id;
    bool is_window;
} Range;

static __thread VECTOR(Range) open_ranges;

static void label_calls(void) {
    thread.range = open_ranges.count ? open_ranges.items[open_ranges.count - 1].id : 0;
}

/* Its id, doubled, plus one if it is the window: whoever ends it may be another thread. */
static uint64_t begin(int type, const void *message) {
    if (!connected && !connect_to_recorder()) return 0;
    char converted[512] = "";
    if (type == WIDE && message) snprintf(converted, sizeof converted, "%ls", (const wchar_t *)message);
    const char *name = (type == ASCII || type == REGISTERED) && message ? message : converted;
    Range range = {next_id(SESSION_RANGES),
                   *window_range && (!strcmp(window_range, name) || !fnmatch(window_range, name, 0))};
    emit(EVENT_RANGE, WORDS(range.id, thread.range), name, strlen(name));
    __atomic_add_fetch(&window_ranges_open, range.is_window, __ATOMIC_SEQ_CST);
    PUSH(open_ranges, range);
    label_calls();
    return 2 * range.id + range.is_window;
}

static void end(uint64_t token) {
    __atomic_sub_fetch(&window_ranges_open, token & 1, __ATOMIC_SEQ_CST);
    for (size_t i = open_ranges.count; i--;)
        if (open_ranges.items[i].id == token / 2) REMOVE(open_ranges, i);
    label_calls();
}

static uint64_t start_ascii(const char *name) { return begin(ASCII, name); }
static uint64_t start_wide(const wchar_t *name) { return begin(WIDE, name); }
static uint64_t start(const Attributes *given) {
    return given ? begin(given->message_type, given->message) : begin(0, NULL);
}

static __thread Words pushed;

static int push_token(uint64_t token) { return PUSH(pushed, token), pushed.count - 1; }
static int push_ascii(const char *name) { return push_token(start_ascii(name)); }
static int push_wide(const wchar_t *name) { return push_token(start_wide(name)); }
static int push(const Attributes *given) { return push_token(start(given)); }

static int pop(void) {
    if (!pushed.count) return -1;
    end(pushed.items[--pushed.count]);
    return pushed.count;
}

/* Domains share one stack of ranges. */
static uint64_t start_in(void *domain, const Attributes *given) { return (void)domain, start(given); }
static void end_in(void *domain, uint64_t token) { (void)domain, end(token); }
static int push_in(void *domain, const Attributes *given) { return (void)domain, push(given); }
static const char *register_in(void *domain, const char *text) {
    return (void)domain, text ? copy_of(text, strlen(text)) : NULL;
}

static void *const CORE_FUNCTIONS[] = {[4] = start, start_ascii, start_wide, end,
                                       push,        push_ascii,  push_wide,  pop};
static void *const DOMAIN_FUNCTIONS[] = {[2] = start_in, end_in, push_in, pop, [10] = register_in};

typedef int GetTable(int module, void ****table, unsigned *size);

static void fill(GetTable *get, int module, void *const *functions, size_t count) {
    void ***table;
    unsigned size;
    if (!get(module, &table, &size)) return;
    for (size_t i = 0; i < MIN(count, size); i++)
        if (functions[i] && table[i]) *table[i] = functions[i];
}

EXPORT int InitializeInjectionNvtx2(const void *(*get_export_table)(uint32_t)) {
    const struct {
        size_t size;
        GetTable *get;
    } *callbacks = get_export_table(CALLBACKS_TABLE);
    if (!callbacks) return 0;
    fill(callbacks->get, CORE, CORE_FUNCTIONS, COUNT(CORE_FUNCTIONS));
    fill(callbacks->get, DOMAINS, DOMAIN_FUNCTIONS, COUNT(DOMAIN_FUNCTIONS));
    return 1;
}
