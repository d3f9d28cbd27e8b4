#include "connect.h"

#include <stdio.h>
#include <windows.h>

enum { MOST_AT_ONCE = 1 << 24 };

int connect_to_listener(const char *name, int *owner) {
    char path[LISTENER_NAME_BYTES + 16];
    snprintf(path, sizeof path, "\\\\.\\pipe\\%s", name);
    DWORD flags = SECURITY_SQOS_PRESENT | SECURITY_IDENTIFICATION;
    while (*name) {
        HANDLE pipe = CreateFileA(path, GENERIC_READ | GENERIC_WRITE, 0, NULL, OPEN_EXISTING, flags, NULL);
        if (pipe != INVALID_HANDLE_VALUE) {
            if (owner) GetNamedPipeServerProcessId(pipe, (ULONG *)owner);
            return HandleToLong(pipe);
        }
        if (GetLastError() != ERROR_PIPE_BUSY) break;
        WaitNamedPipeA(path, 100);
    }
    return -1;
}

/* The listener's end of a pipe is overlapped, and the program's is not. This serves both. */
static size_t transfer(int channel, void *data, size_t size, bool sends) {
    HANDLE pipe = LongToHandle(channel);
    OVERLAPPED progress = {0};
    DWORD most = min(size, MOST_AT_ONCE), done = 0;
    if ((sends ? WriteFile(pipe, data, most, &done, &progress) : ReadFile(pipe, data, most, &done, &progress))) return done;
    return GetLastError() == ERROR_IO_PENDING && GetOverlappedResult(pipe, &progress, &done, TRUE) ? done : 0;
}

static bool transfer_all(int channel, char *data, size_t size, bool sends) {
    for (size_t done; size; data += done, size -= done)
        if (!(done = transfer(channel, data, size, sends))) return false;
    return true;
}

bool send_all(int channel, const void *data, size_t size) { return transfer_all(channel, (char *)data, size, true); }
bool receive_all(int channel, void *data, size_t size) { return transfer_all(channel, data, size, false); }
size_t receive_some(int channel, void *data, size_t most) { return transfer(channel, data, most, false); }

void close_handle(int handle) {
    if (handle >= 0) CloseHandle(LongToHandle(handle));
}

int borrow_handle(int owner, int handle) {
    HANDLE process = OpenProcess(PROCESS_DUP_HANDLE, FALSE, owner), copy;
    if (!process) return -1;
    bool made = DuplicateHandle(process, LongToHandle(handle), GetCurrentProcess(), &copy, 0, FALSE, DUPLICATE_SAME_ACCESS);
    CloseHandle(process);
    return made ? HandleToLong(copy) : -1;
}
