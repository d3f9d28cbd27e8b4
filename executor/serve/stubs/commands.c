// What the worker can have the program do.
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "channel.h"
#include "pages.h"

enum { STANDARD_ERROR = 2, FIRST_STACK = offsetof(ApiFrame, stack) / 8 };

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
    case WRITE: errno = EFAULT, fine = write_checked((char *)a, message->payload, message->size); break;
    case PRINT: {
        FILE *stream = a == STANDARD_ERROR ? stderr : stdout;
        fwrite(message->payload, 1, message->size, stream);
        fflush(stream);
        break;
    }
    case RESERVE: errno = ENOMEM, fine = (done.a = (uintptr_t)reserve_addresses(b, a)); break;
    case CLAIM: done.a = claim_addresses(a, b); break;
    case SPAWN: fine = !(errno = spawn_callback_thread()); break;
    default: fine = !(errno = run_memory_command(message, &done.a));
    }
    done.b = fine ? 0 : errno;
    *message = done;
}
