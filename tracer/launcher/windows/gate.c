/* The gate: the first of our DLLs in the program and in each of its descendants.
 *
 * It gives the process our variables, even if its parent left them out. It has one of our DLLs loaded in place of
 * any other of its name, whatever folder is asked for. And it holds each new child until the launcher has given it
 * our DLLs too. If the launcher is gone, the child simply goes on.
 */
#include <string.h>
#include <wchar.h>
#include <windows.h>
#include <winternl.h>

#include "connect.h"
#include "export.h"
#include "modules.h"
#include "this_process.h"

enum { STARTED = 'S', CHILD = 'C', CREATE_SUSPENDED_THREAD = 1 };

/* common/system/windows/preloading.py writes this, and then two lists of strings that each end with an empty one:
 * the variables' names and values in turn, and the paths of our DLLs.
 */
static const char MARK[16] __attribute__((nonstring)) = "zluda-trace gate";

static char listener[LISTENER_NAME_BYTES];
static const wchar_t *libraries;
static NTSTATUS (*load_dll)(void *search, void *flags, UNICODE_STRING *name, void *module);
static NTSTATUS (*create_process)(HANDLE *process, HANDLE *thread, ULONG, ULONG, void *, void *, ULONG,
                                  ULONG thread_flags, void *, void *, void *);

/* The program imports a DLL's first export. */
EXPORT void zluda_trace_gate(void) {}

static void ask(char occasion, DWORD pid) {
    int channel = connect_to_listener(listener, NULL);
    if (channel < 0) return;
    if (send_all(channel, &occasion, 1) && send_all(channel, &pid, sizeof pid)) receive_all(channel, &occasion, 1);
    close_handle(channel);
}

/* Every way of starting a process ends here. */
static NTSTATUS create_and_follow(HANDLE *process, HANDLE *thread, ULONG a, ULONG b, void *c, void *d, ULONG e,
                                  ULONG thread_flags, void *f, void *g, void *h) {
    NTSTATUS status = create_process(process, thread, a, b, c, d, e, thread_flags | CREATE_SUSPENDED_THREAD, f, g, h);
    if (status < 0) return status;
    ask(CHILD, GetProcessId(*process));
    if (!(thread_flags & CREATE_SUSPENDED_THREAD)) ResumeThread(*thread);
    return status;
}

static const wchar_t *next_string(const wchar_t *text) { return text + wcslen(text) + 1; }

static const wchar_t *file_name(const wchar_t *path, const wchar_t *end) {
    while (end > path && end[-1] != '\\' && end[-1] != '/') end--;
    return end;
}

/* With or without ".dll". */
static bool has_name(const wchar_t *path, const wchar_t *name, size_t length) {
    const wchar_t *own = file_name(path, path + wcslen(path));
    return !_wcsnicmp(own, name, length) && (!own[length] || !wcscmp(own + length, L".dll"));
}

static NTSTATUS load_ours_instead(void *search, void *flags, UNICODE_STRING *path, void *module) {
    const wchar_t *end = path->Buffer + path->Length / sizeof *end, *name = file_name(path->Buffer, end);
    const wchar_t *ours = libraries;
    while (*ours && !has_name(ours, name, end - name)) ours = next_string(ours);
    UNICODE_STRING instead;
    RtlInitUnicodeString(&instead, ours);
    return load_dll(search, flags, *ours ? &instead : path, module);
}

/* They lie above the program, in an allocation of their own. */
static const wchar_t *find_orders(void) {
    MEMORY_BASIC_INFORMATION region;
    const char *program = (const char *)GetModuleHandleW(NULL);
    for (const char *at = program; at - program < MAXDWORD && VirtualQuery(at, &region, sizeof region); at += region.RegionSize)
        if (region.State == MEM_COMMIT && region.Type == MEM_PRIVATE && region.Protect == PAGE_READWRITE &&
            !memcmp(at, MARK, sizeof MARK))
            return (const wchar_t *)(at + sizeof MARK);
    return NULL;
}

__attribute__((constructor)) static void at_start(void) {
    const wchar_t *name = find_orders();
    if (!name) return;
    for (; *name; name = next_string(next_string(name)))
        if (!GetEnvironmentVariableW(name, NULL, 0)) SetEnvironmentVariableW(name, next_string(name));
    libraries = name + 1;
    read_variable("ZLUDA_TRACE_GATE", listener, sizeof listener);
    load_dll = intercept_native_call("LdrLoadDll", load_ours_instead);
    create_process = intercept_native_call("NtCreateUserProcess", create_and_follow);
    if (load_dll && create_process) ask(STARTED, process_id());
}
