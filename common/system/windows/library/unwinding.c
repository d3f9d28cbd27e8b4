#include "unwinding.h"

#include <windows.h>

/* It ends at code that has no unwind table, as generated code may not. */
void walk_frames(FrameVisitor *visit, void *argument) {
    CONTEXT context;
    ULONG_PTR low, high;
    GetCurrentThreadStackLimits(&low, &high);
    RtlCaptureContext(&context);
    do {
        DWORD64 module, frame;
        void *handler_data;
        RUNTIME_FUNCTION *function = RtlLookupFunctionEntry(context.Rip, &module, NULL);
        if (!function) return;
        RtlVirtualUnwind(UNW_FLAG_NHANDLER, module, context.Rip, function, &context, &handler_data, &frame, NULL);
    } while (context.Rip && low < context.Rsp && context.Rsp < high && visit(context.Rip, context.Rsp, argument));
}
