/* What the files of this layer share. */
#pragma once
#include "handlers/handlers.h"

static inline void answer(Call *call, int status) { call->registers->result[0] = status; }

/* For functions whose parameters are all integers or pointers. */
static inline uint64_t arg(const Call *call, int index) {
    const ApiFrame *frame = &call->registers->frame;
    return index < 6 ? frame->gpr[index] : frame->stack[index - 6];
}
static inline uint32_t arg32(const Call *call, int index) { return arg(call, index); }
static inline void *pointer(const Call *call, int index) { return (void *)arg(call, index); }
static inline uint64_t pointee(const Call *call, int index) { return *(uint64_t *)arg(call, index); }
static inline Handle stream_arg(const Call *call, int index) {
    return explicit_stream(call->hook, index < 0 ? 0 : arg(call, index));
}

static inline int issue_call(void *call) { return proceed(call); }

void forget_textures(const Call *call, const Context *context);
bool describe_launch(const Call *call, Launch *launch, void **parameters, void **extra);
Transfer copy_transfer(const Copy3D *copy);
Transfer fill_transfer(const FillNode *fill);
bool is_capturing(Handle stream);
Words measure_captures(void);
bool label_new_nodes(const Words *sizes, const LibraryArguments *arguments);
