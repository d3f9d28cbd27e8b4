/* modules.h and loaded_files.h. */
#include "modules.h"

#include <stdlib.h>
#include <string.h>
#include <windows.h>
#include <winternl.h>

#include <psapi.h>

#include "loaded_files.h"

enum { JUMP_BYTES = 14, JUMP_ROOM = 16, ALLOCATION_STEP = 1 << 16, LONGEST_PATH = 1 << 15, MOST_MODULES = 4096 };
enum { DLL_LOADED = 1 };

typedef struct {
    ULONG flags;
    const UNICODE_STRING *path, *name;
    void *module;
} Notification;

typedef void CALLBACK Notify(ULONG reason, const Notification *notification, void *unused);
NTSTATUS NTAPI LdrRegisterDllNotification(ULONG flags, Notify *notify, void *context, void **cookie);

/* An export is an offset of 32 bits, so a replacement is reached through a jump that lies not far above. */
typedef struct Watched {
    char *module, *jumps;
    struct Watched *next;
} Watched;

static Watched *watched;
static void (*tell_added)(void *, const char *), (*tell_removed)(void *);

static const IMAGE_OPTIONAL_HEADER64 *header_of(const char *module) {
    return &((const IMAGE_NT_HEADERS64 *)(module + ((const IMAGE_DOS_HEADER *)module)->e_lfanew))->OptionalHeader;
}

static IMAGE_DATA_DIRECTORY directory_of(const char *module, unsigned index) {
    const IMAGE_OPTIONAL_HEADER64 *header = header_of(module);
    bool has = header->Magic == IMAGE_NT_OPTIONAL_HDR64_MAGIC && index < header->NumberOfRvaAndSizes;
    return has ? header->DataDirectory[index] : (IMAGE_DATA_DIRECTORY){0};
}

static const IMAGE_EXPORT_DIRECTORY *exports_of(const char *module) {
    DWORD offset = directory_of(module, IMAGE_DIRECTORY_ENTRY_EXPORT).VirtualAddress;
    return offset ? (const void *)(module + offset) : NULL;
}

/* The names are sorted. */
static DWORD *export_entry(const char *module, const char *name) {
    const IMAGE_EXPORT_DIRECTORY *exports = exports_of(module);
    for (DWORD low = 0, high = exports ? exports->NumberOfNames : 0; low < high;) {
        DWORD middle = low + (high - low) / 2;
        int order = strcmp(name, module + ((const DWORD *)(module + exports->AddressOfNames))[middle]);
        if (!order)
            return (DWORD *)(module + exports->AddressOfFunctions) +
                   ((const WORD *)(module + exports->AddressOfNameOrdinals))[middle];
        if (order < 0) high = middle;
        else low = middle + 1;
    }
    return NULL;
}

void *find_export(const void *module, const char *name) {
    const DWORD *entry = export_entry(module, name);
    IMAGE_DATA_DIRECTORY table = directory_of(module, IMAGE_DIRECTORY_ENTRY_EXPORT);
    return entry && *entry - table.VirtualAddress >= table.Size ? (char *)module + *entry : NULL;
}

/* Code stays executable meanwhile, as another thread may be running on the same page. */
static bool overwrite(void *place, const void *bytes, size_t size) {
    const DWORD executable = PAGE_EXECUTE | PAGE_EXECUTE_READ | PAGE_EXECUTE_READWRITE | PAGE_EXECUTE_WRITECOPY;
    MEMORY_BASIC_INFORMATION region;
    DWORD before;
    if (!VirtualQuery(place, &region, sizeof region) ||
        !VirtualProtect(place, size, region.Protect & executable ? PAGE_EXECUTE_READWRITE : PAGE_READWRITE, &before))
        return false;
    memcpy(place, bytes, size);
    return VirtualProtect(place, size, before, &before);
}

bool write_jump(void *code, const void *target) {
    char jump[JUMP_BYTES] = {'\xFF', '\x25'}; /* jmp *0(%rip) */
    memcpy(jump + JUMP_BYTES - sizeof target, &target, sizeof target);
    return overwrite(code, jump, sizeof jump);
}

static char *allocate_above(char *module, size_t bytes) {
    MEMORY_BASIC_INFORMATION region;
    for (char *at = module; (size_t)(at - module) + bytes <= MAXDWORD && VirtualQuery(at, &region, sizeof region);) {
        if (region.State == MEM_FREE && VirtualAlloc(at, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_EXECUTE_READ)) return at;
        at += (region.RegionSize + ALLOCATION_STEP - 1) & -(size_t)ALLOCATION_STEP;
    }
    return NULL;
}

static Watched **link_of(const void *module) {
    Watched **link = &watched;
    while (*link && (*link)->module != module) link = &(*link)->next;
    return link;
}

bool replace_export(void *module, const char *name, void *replacement) {
    Watched *known = *link_of(module);
    DWORD *entry = export_entry(module, name);
    if (!known || !entry) return false;
    const IMAGE_EXPORT_DIRECTORY *exports = exports_of(module);
    if (!known->jumps && !(known->jumps = allocate_above(module, JUMP_ROOM * (size_t)exports->NumberOfFunctions)))
        return false;
    char *jump = known->jumps + JUMP_ROOM * (entry - (DWORD *)(known->module + exports->AddressOfFunctions));
    return write_jump(jump, replacement) && overwrite(entry, &(DWORD){jump - known->module}, sizeof *entry);
}

/* Each function that the module imports by name, and the place of its address. */
static void each_import(char *module, void (*visit)(const char *name, void **place, void *), void *argument) {
    DWORD table = directory_of(module, IMAGE_DIRECTORY_ENTRY_IMPORT).VirtualAddress;
    for (const IMAGE_IMPORT_DESCRIPTOR *from = (void *)(module + table); table && from->Name; from++) {
        void **place = (void **)(module + from->FirstThunk);
        for (const ULONGLONG *by = (void *)(module + from->OriginalFirstThunk); from->OriginalFirstThunk && *by; by++, place++)
            if (!IMAGE_SNAP_BY_ORDINAL64(*by)) visit(((const IMAGE_IMPORT_BY_NAME *)(module + *by))->Name, place, argument);
    }
}

/* The loader may have filled it in before the export was replaced. */
static void bind_again(const char *name, void **place, void *unused) {
    const Watched *from = *link_of(file_holding(*place));
    void *function = from && from->jumps ? find_export(from->module, name) : NULL;
    if (function && function != *place) overwrite(place, &function, sizeof function);
}

static size_t list_modules(HMODULE modules[MOST_MODULES]) {
    DWORD bytes;
    if (!K32EnumProcessModules(GetCurrentProcess(), modules, MOST_MODULES * sizeof *modules, &bytes)) return 0;
    return min(bytes / sizeof *modules, MOST_MODULES);
}

static bool add_module(void *module) {
    Watched **link = link_of(module);
    if (*link || !(*link = calloc(1, sizeof **link))) return false;
    (*link)->module = module;
    char *path = name_of_file_holding(module);
    if (path) tell_added(module, path);
    free(path);
    return true;
}

static void bind_module(char *module) {
    for (const Watched *each = watched; each; each = each->next)
        if (each->jumps) return each_import(module, bind_again, NULL);
}

/* The loader holds its lock, and tells of a module after those that it imports from. */
static void CALLBACK notice_module(ULONG reason, const Notification *notification, void *unused) {
    if (reason == DLL_LOADED) {
        if (add_module(notification->module)) bind_module(notification->module);
        return;
    }
    Watched **link = link_of(notification->module), *gone = *link;
    if (!gone) return;
    if (tell_removed) tell_removed(gone->module);
    if (gone->jumps) VirtualFree(gone->jumps, 0, MEM_RELEASE);
    *link = gone->next;
    free(gone);
}

void watch_modules(void (*added)(void *module, const char *path), void (*removed)(void *module)) {
    HMODULE modules[MOST_MODULES];
    void *cookie;
    tell_added = added, tell_removed = removed;
    size_t count = list_modules(modules);
    for (size_t i = 0; i < count; i++) add_module(modules[i]);
    for (size_t i = 0; i < count; i++) bind_module((char *)modules[i]);
    LdrRegisterDllNotification(0, notice_module, NULL, &cookie);
}

typedef struct {
    const char *name;
    void *replacement, *before;
} Interception;

static void intercept_if_named(const char *name, void **place, void *argument) {
    Interception *wanted = argument;
    void *before = *place;
    if (!strcmp(name, wanted->name) && overwrite(place, &wanted->replacement, sizeof *place)) wanted->before = before;
}

void *intercept_native_call(const char *name, void *replacement) {
    Interception wanted = {name, replacement};
    each_import((char *)GetModuleHandleW(L"kernelbase.dll"), intercept_if_named, &wanted);
    return wanted.before;
}

const void *file_holding(const void *address) {
    void *module;
    return RtlPcToFileHeader((void *)address, &module);
}

static char *in_utf8(const wchar_t *text) {
    int size = WideCharToMultiByte(CP_UTF8, 0, text, -1, NULL, 0, NULL, NULL);
    char *converted = calloc(1, size + 1);
    if (converted) WideCharToMultiByte(CP_UTF8, 0, text, -1, converted, size, NULL, NULL);
    return converted;
}

char *name_of_file_holding(const void *address) {
    HMODULE module = (HMODULE)file_holding(address);
    wchar_t *wide = module ? malloc(LONGEST_PATH * sizeof *wide) : NULL;
    char *path = wide && GetModuleFileNameW(module, wide, LONGEST_PATH) ? in_utf8(wide) : NULL;
    free(wide);
    return path;
}

/* A program's own paths are in its code page. */
char *absolute_path(const char *path) {
    wchar_t *given = malloc(2 * LONGEST_PATH * sizeof *given);
    bool fine = given && MultiByteToWideChar(CP_ACP, 0, path, -1, given, LONGEST_PATH) &&
                GetFullPathNameW(given, LONGEST_PATH, given + LONGEST_PATH, NULL) - 1 < LONGEST_PATH - 1;
    char *whole = fine ? in_utf8(given + LONGEST_PATH) : NULL;
    free(given);
    return whole;
}

/* A module is held while it is searched, as another thread may be unloading it. */
void *find_symbol(const char *name) {
    HMODULE modules[MOST_MODULES], held;
    void *found = NULL;
    for (size_t i = 0, count = list_modules(modules); i < count && !found; i++)
        if (GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, (const wchar_t *)modules[i], &held))
            found = find_export(held, name), FreeLibrary(held);
    return found;
}
