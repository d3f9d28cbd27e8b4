/* Finding the handler of a function, and running it. */
#include "internal.h"

extern const Handler context_handlers[], allocation_handlers[], array_handlers[], module_handlers[],
    compiler_handlers[], launch_handlers[], transfer_handlers[], graph_handlers[], stream_handlers[],
    stream_capture_handlers[], graph_launch_handlers[], breakpoint_handlers[], registration_handlers[];

static const Handler *const HANDLERS[] = {context_handlers,      allocation_handlers, array_handlers,
                                          module_handlers,       compiler_handlers,   launch_handlers,
                                          transfer_handlers,     graph_handlers,      stream_capture_handlers,
                                          graph_launch_handlers, stream_handlers,     breakpoint_handlers,
                                          registration_handlers};

__thread int program_errno;

void *find_original(const Hook *hook, const char *name) {
    for (size_t i = 0; i < hook->file->count; i++)
        if (!strcmp(hook->file->hooks[i].name, name)) return hook->file->hooks[i].original;
    return NULL;
}

/* A handler's name that ends in * stands for all that start so. */
const Handler *handler_of(const char *name, size_t length) {
    for (size_t i = 0; i < COUNT(HANDLERS); i++)
        for (const Handler *handler = HANDLERS[i]; handler->name; handler++) {
            size_t stem = strcspn(handler->name, "*");
            if ((stem == length || handler->name[stem]) && !strncmp(handler->name, name, stem))
                return handler;
        }
    return NULL;
}

void run_handler(Call *call) {
    const Handler *handler = call->hook->handler;
    call->variant = handler->variant;
    if (handler->when == AROUND) return handler->handle(call);
    if (handler->when == AFTER && proceed(call)) return;
    if (handler->when == BEFORE_WHEN_IDLE) finish_group(true);
    lock();
    handler->handle(call);
    unlock();
    if (handler->when != AFTER) proceed(call);
}
