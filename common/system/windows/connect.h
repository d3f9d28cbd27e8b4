/* As linux/connect.h. A connection is a named pipe, which unlike a socket may be used while a DLL is loading. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

enum { LISTENER_NAME_BYTES = 100 };

int connect_to_listener(const char *name, int *owner);
bool send_all(int channel, const void *data, size_t size);
size_t receive_some(int channel, void *data, size_t most);
bool receive_all(int channel, void *data, size_t size);
void close_handle(int handle);
int borrow_handle(int owner, int handle); /* a copy of that process's, or -1 */

static inline bool receive_handles(int channel, int *handles, size_t count) {
    return receive_all(channel, handles, count * sizeof *handles);
}

static inline int keep_handle(int handle) { return handle; }
