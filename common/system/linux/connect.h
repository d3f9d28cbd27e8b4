/* The program's end of a `Listener` in sockets.py. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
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
static inline int connect_to_listener(const char *name, int *owner) {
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

static inline bool send_all(int channel, const void *data, size_t size) {
    for (ssize_t sent; size; data = (const char *)data + sent, size -= sent)
        if ((sent = TEMP_FAILURE_RETRY(send(channel, data, size, MSG_NOSIGNAL))) <= 0) return false;
    return true;
}

/* How many bytes came, which is none only if the other end has gone. */
static inline size_t receive_some(int channel, void *data, size_t most) {
    ssize_t got = TEMP_FAILURE_RETRY(recv(channel, data, most, 0));
    return got < 0 ? 0 : got;
}

static inline bool receive_all(int channel, void *data, size_t size) {
    for (size_t got; size; data = (char *)data + got, size -= got)
        if (!(got = receive_some(channel, data, size))) return false;
    return true;
}

/* Those that `send_handles` sent, which are four at most. */
static inline bool receive_handles(int channel, int *handles, size_t count) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(4 * sizeof(int))];
    struct iovec part = {&(char){0}, 1};
    struct msghdr message = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    if (TEMP_FAILURE_RETRY(recvmsg(channel, &message, MSG_CMSG_CLOEXEC)) <= 0) return false;
    struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    if (!rights || rights->cmsg_len != CMSG_LEN(count * sizeof(int))) return false;
    memcpy(handles, CMSG_DATA(rights), count * sizeof(int));
    return true;
}

static inline void close_handle(int handle) { close(handle); }

/* For one that stays open: programs expect the low descriptors to be theirs. */
static inline int keep_handle(int handle) {
    enum { OUT_OF_THE_WAY = 700 };
    int moved = fcntl(handle, F_DUPFD_CLOEXEC, OUT_OF_THE_WAY);
    if (moved < 0) return handle;
    close(handle);
    return moved;
}
