/* The program's end of a `Listener` in sockets.py. Every build can include this. */
#pragma once

#include <errno.h>
#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

enum { LISTENER_NAME_BYTES = 100 };

/* A socket, or -1 if the listener is gone or is another user's. `owner`, if not null, gets its process id.
 * By system calls: another preloaded library may wrap libc's functions, and may not be initialised yet.
 */
static inline int connect_to_listener(const char *name, pid_t *owner) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strnlen(name, LISTENER_NAME_BYTES);
    memcpy(address.sun_path + 1, name, length);
    length += offsetof(struct sockaddr_un, sun_path) + 1;
    int channel = syscall(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (channel < 0) return -1;
    if (TEMP_FAILURE_RETRY(syscall(SYS_connect, channel, &address, length)) ||
        syscall(SYS_getsockopt, channel, SOL_SOCKET, SO_PEERCRED, &peer, &size) ||
        (peer.uid && peer.uid != geteuid())) {
        syscall(SYS_close, channel);
        return -1;
    }
    if (owner) *owner = peer.pid;
    return channel;
}
