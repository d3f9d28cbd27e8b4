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

Image image_at(const void *given); /* a fatbin, its wrapper, a cubin or PTX. Our lock must not be held */

/* The modules that CUDA 11's runtime loaded. The first two take the lock, and the others need it held. */
void identify_module(const Call *call, Handle module, const char *name);
void identify_launched(Handle function);
bool is_ambiguous(Handle module);
void forget_loaded(Handle module);
void forget_loaded_in(const Call *call, const Context *context);

void forget_textures(const Call *call, const Context *context);
bool describe_launch(const Call *call, Launch *launch, void **parameters, void **extra);
Transfer copy_transfer(const Copy3D *copy);
Transfer fill_transfer(const FillNode *fill);
bool is_capturing(Handle stream);
void capture_launch(Call *call, Handle stream, Launch launch, void **parameters, void **extra);
void capture_transfer(Call *call, Handle stream, const Transfer *transfer); /* NULL if there are several */
Words measure_captures(void);
bool label_new_nodes(const Words *sizes, const LibraryArguments *arguments);
