/* The calling thread's frames. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <unwind.h>

/* Gets a return address and the address just above where it is kept. Gives whether to go on outwards. */
typedef bool FrameVisitor(uintptr_t address, uintptr_t above, void *argument);

typedef struct {
    FrameVisitor *visit;
    void *argument;
} FrameWalk;

static inline _Unwind_Reason_Code visit_frame(struct _Unwind_Context *context, void *argument) {
    const FrameWalk *walk = argument;
    uintptr_t address = _Unwind_GetIP(context);
    return address && walk->visit(address, _Unwind_GetCFA(context), walk->argument) ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static inline void walk_frames(FrameVisitor *visit, void *argument) {
    _Unwind_Backtrace(visit_frame, &(FrameWalk){visit, argument});
}
