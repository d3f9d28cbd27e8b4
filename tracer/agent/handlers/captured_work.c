/* ZLUDA captures and launches graphs, but describes neither their nodes nor their edges. So under a translation
 * layer we keep what each call put into a capture. The order of those calls is one that the edges allow.
 */
#include "graphs.h"

typedef struct {
    Node node;
    uint64_t call;
} CapturedWork;

static Map captured; /* by node */

void forget_captured_work(Handle node) {
    CapturedWork *work = map_take(&captured, node);
    if (work && work->node.type == NODE_KERNEL) free(work->node.launch.parameters);
    free(work);
}

/* The node that a call has just added is all that the stream's next one depends on. The lock is held. */
static bool keep(const Call *call, Handle stream, Node node) {
    const Handle *last;
    size_t count = 0;
    if (CU(cuStreamGetCaptureInfo_v2, stream, &(int){0}, &(uint64_t){0}, &(Handle){0}, &last, &count) ||
        count != 1 || map_get(&captured, *last))
        return false;
    map_set(&captured, *last, copy_of(&(CapturedWork){node, call->id}, sizeof(CapturedWork)));
    return true;
}

void capture_launch(Call *call, Handle stream, Launch launch, void **parameters, void **extra) {
    if (proceed(call) || !under_layer) return;
    lock();
    launch.context = current_context();
    if (describe_launch(call, &launch, parameters, extra) &&
        !keep(call, stream, (Node){.type = NODE_KERNEL, .launch = launch}))
        free(launch.parameters);
    unlock();
}

void capture_transfer(Call *call, Handle stream, const Transfer *transfer) {
    if (proceed(call) || !under_layer || !transfer) return;
    const uint64_t *extent = transfer->extent, element = transfer->pattern_bytes;
    const Place *to = &transfer->to, *from = &transfer->from;
    lock();
    const Allocation *ends[] = {allocation_at(to->address), allocation_at(from->address)};
    bool is_plain = extent[0] && extent[1] && element <= 4;
    for (size_t i = 0; i < COUNT(ends); i++) is_plain &= !ends[i] || ends[i]->kind != MEMORY_ARRAY;
    if (is_plain && element)
        keep(call, stream,
             (Node){.type = NODE_FILL,
                    .fill = {to->address, to->pitch, transfer->pattern, element, extent[0] / element,
                             extent[1]}});
    else if (is_plain && extent[1] * extent[2] == 1)
        keep(call, stream,
             (Node){.type = NODE_COPY,
                    .copy = {{.type = IN_EITHER, .device = from->address},
                             {.type = IN_EITHER, .device = to->address}, extent[0], 1, 1}});
    unlock();
}

bool recall_node(Node *node) {
    const CapturedWork *work = map_get(&captured, node->handle);
    if (!work) return false;
    const Node *kept = &work->node;
    node->type = kept->type;
    if (kept->type == NODE_COPY) node->copy = kept->copy;
    if (kept->type == NODE_FILL) node->fill = kept->fill;
    if (kept->type == NODE_KERNEL) {
        node->launch = kept->launch;
        node->launch.parameters = copy_of(kept->launch.parameters, kept->launch.size);
    }
    return true;
}

static uint64_t call_of(const void *node) {
    const CapturedWork *work = map_get(&captured, *(const Handle *)node);
    return work ? work->call : 0;
}

static int by_call(const void *a, const void *b) {
    return (call_of(a) > call_of(b)) - (call_of(a) < call_of(b));
}

/* A graph with any other node is left in the driver's order. */
void sort_as_captured(Handle *nodes, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!call_of(nodes + i)) return;
    qsort(nodes, count, sizeof *nodes, by_call);
}
