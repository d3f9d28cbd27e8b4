// What the worker can have the program do.
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "channel.h"

enum { PIPE_ROOM = 4096, FIRST_STACK = offsetof(ApiFrame, stack) / 8 };

// A read from a pipe fails, where a store would fault.
static bool write_checked(char *address, const uint8_t *bytes, size_t size) {
    int ends[2];
    if (pipe(ends)) return false;
    size_t done = 0;
    while (done < size) {
        ssize_t part = write(ends[1], bytes + done, size - done < PIPE_ROOM ? size - done : PIPE_ROOM);
        if (part <= 0 || read(ends[0], address + done, part) != part) break;
        done += part;
    }
    close(ends[0]), close(ends[1]);
    errno = EFAULT;
    return done == size;
}

// The function may use this channel, so nothing that it needs stays in the message.
static Message call_function(Channel *channel) {
    Message *message = channel->message;
    uint64_t count = message->b, locations[count];
    size_t image = message->size - sizeof locations;
    memcpy(locations, message->payload, sizeof locations);
    memcpy(channel->scratch, message->payload + sizeof locations, image);
    Registers registers = {.frame.stack = locations + FIRST_STACK};
    memcpy(&registers.frame, locations, FIRST_STACK * sizeof *locations);
    invoke((void *)message->a, &registers, count - FIRST_STACK);
    memcpy(message->payload, channel->scratch, image);
    return (Message){.operation = DONE, .size = image, .a = registers.result[0]};
}

void run_command(Channel *channel) {
    Message *message = channel->message, done = {.operation = DONE};
    uint64_t a = message->a, b = message->b;
    bool fine = true;
    switch (message->operation) {
    case INVOKE: done = call_function(channel); break;
    case READ: errno = EFAULT, fine = (done.size = api_read(NULL, message->payload, a, b)) == b; break;
    case WRITE: fine = write_checked((char *)a, message->payload, message->size); break;
    case PRINT: {
        FILE *stream = a == STDERR_FILENO ? stderr : stdout;
        fwrite(message->payload, 1, message->size, stream);
        fflush(stream);
        break;
    }
    case RESERVE: fine = (done.a = (uintptr_t)reserve(b, a)); break;
    case RELEASE: fine = !munmap((void *)a, b); break;
    case SHARE: fine = (done.a = (uintptr_t)share(b, a)); break;
    case ADOPT: fine = !(errno = while_paused(make_shared, &(Span){a, b})); break;
    case RESTORE: fine = !(errno = while_paused(make_private, &(Span){a, b})); break;
    case ADOPTED: fine = note_adopted(message->payload, message->size); break;
    case SPAWN: fine = !(errno = spawn_callback_thread()); break;
    default: errno = ENOSYS, fine = false;
    }
    done.b = fine ? 0 : errno;
    *message = done;
}
