/* Some nodes mean something only inside their graph: allocations, conditions, semaphores, a served library's
 * work. Such a graph is instantiated with a breakpoint before each node: a node of ours that waits for the
 * agent while the mailbox is armed, and otherwise does nothing. They put the nodes in one order.
 *
 * On a GPU a breakpoint is a kernel, since a conditional body may hold no host node. A served driver gets a
 * host node, since its kernels may see only a copy of pinned memory.
 *
 * Breakpoints are taken out of the program's graph once it is instantiated. The driver deletes nothing from a
 * graph with memory nodes, so there they stay, and cuGraphGetNodes leaves them out.
 */
#include "graphs.h"

enum { PORTABLE_AND_MAPPED = 3 };
/* Nanoseconds. It ends a deadlock, should the driver make our work wait for the graph. */
#define LONGEST_STOP 60000000000ull

EMBED_PTX(graph_kernels);

static Mailbox served_mailbox;
static Map left_in_graphs;

static void wait_on_the_host(uint64_t key) {
    if (!served_mailbox.armed) return;
    served_mailbox.arrived = key;
    while (served_mailbox.armed && served_mailbox.arrived == key) sleep_ns(20000);
}

/* Nothing may be loaded while a breakpoint waits: loading waits for the device. */
static bool prepare(Context *context) {
    if (context->mailbox) return true;
    if (!prepare_staging(context)) return false;
    if (!session[SESSION_NATIVE]) return (context->mailbox = &served_mailbox);
    prepare_hasher(context);
    Handle module;
    if (CU(cuModuleLoadData, &module, graph_kernels_ptx) ||
        CU(cuModuleGetFunction, &context->breakpoint_kernel, module, "wait_at_breakpoint") ||
        CU(cuModuleGetFunction, &context->copy_kernel, module, "copy_bytes") ||
        CU(cuMemHostAlloc, &context->mailbox, sizeof(Mailbox), PORTABLE_AND_MAPPED))
        return false;
    *context->mailbox = (Mailbox){0};
    return true;
}

static int add_one(Handle *made, Handle graph, const Handle *after, const Context *context, uint64_t key) {
    if (!session[SESSION_NATIVE]) {
        HostNode host = {(uint64_t)wait_on_the_host, key};
        return CU(cuGraphAddHostNode, made, graph, after, after != NULL, &host);
    }
    uint64_t timeout = MAX(LONGEST_STOP, (uint64_t)session[SESSION_TIMEOUT]);
    void *parameters[] = {(void *)&context->mailbox, &key, &timeout};
    KernelNode kernel = {context->breakpoint_kernel, {1, 1, 1}, {1, 1, 1}, .parameters = parameters};
    return CU(cuGraphAddKernelNode, made, graph, after, after != NULL, &kernel);
}

static bool add_all(Graph *graph, const Context *context, Words *added) {
    if (graph->old_breakpoints && graph->old_breakpoints != graph->nodes.count) return false;
    EACH(node, graph->nodes) {
        EACH(child, node->children)
            if (!add_all(*child, context, added)) return false;
        if (graph->old_breakpoints) continue;
        Handle made;
        const Handle *after = node == graph->nodes.items ? NULL : &node[-1].breakpoint;
        if (add_one(&made, graph->source, after, context, node->breakpoint)) return false;
        PUSH(*added, made);
        if (CU(cuGraphAddDependencies, graph->source, &made, &node->breakpoint, 1)) return false;
    }
    return true;
}

/* To the graph that `graph` was just copied from. The lock is held. */
bool add_breakpoints(Graph *graph, Context *context, Words *added) {
    int mode = relax_capture_mode(true);
    bool prepared = context && prepare(context);
    restore_capture_mode(mode);
    if (prepared && add_all(graph, context, added)) graph->stops_in = context;
    else remove_breakpoints(added);
    return graph->stops_in;
}

/* False if some have to stay. */
bool remove_breakpoints(Words *added) {
    bool all = true;
    EACH(node, *added)
        if (CU(cuGraphDestroyNode, *node)) map_set(&left_in_graphs, *node, &left_in_graphs), all = false;
    free(added->items);
    *added = (Words){0};
    return all;
}

bool is_breakpoint(Handle node) { return map_get(&left_in_graphs, node); }
void forget_breakpoint(Handle node) { map_take(&left_in_graphs, node); }

static void list_nodes(Call *call) {
    Handle *into = pointer(call, 1);
    size_t *count = pointer(call, 2), room = into && count ? *count : 0, shown = 0;
    if (proceed(call) || !left_in_graphs.count) return;
    Words nodes = nodes_of(arg(call, 0));
    lock();
    EACH(node, nodes)
        if (!is_breakpoint(*node)) nodes.items[shown++] = *node;
    unlock();
    for (size_t i = 0; i < room; i++) into[i] = i < shown ? nodes.items[i] : 0;
    *count = into ? MIN(room, shown) : shown;
    free(nodes.items);
}

const Handler breakpoint_handlers[] = {
    {"cuGraphGetNodes", list_nodes},
    {0},
};
