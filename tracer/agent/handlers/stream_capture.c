/* Stream captures, and what a graph's node cannot be asked: which library call made it, and which graphs are
 * a conditional node's bodies. The driver lists a graph's nodes in the order in which they were added, so a
 * library call's nodes are those by which the list grew.
 */
#include "graphs.h"

typedef struct {
    Handle graph;
    const Thread *thread;
    Words labelled;
} Capture;

static VECTOR(Capture) captures;
static Map library_calls, bodies; /* by node. A CapturedCall is never freed: an executable may point to it */

bool is_capturing(Handle stream) {
    int state = 0;
    return graph_captures && (CU(cuStreamIsCapturing, stream, &state) || state);
}

Words nodes_of(Handle graph) {
    Words nodes = {0};
    if (CU(cuGraphGetNodes, graph, NULL, &nodes.count) || !nodes.count) return (Words){0};
    nodes.items = zeroed(8 * nodes.count);
    if (CU(cuGraphGetNodes, graph, nodes.items, &nodes.count)) nodes.count = 0;
    return nodes;
}

const CapturedCall *library_call_of(Handle node) { return map_get(&library_calls, node); }
const Words *bodies_of(Handle node) { return map_get(&bodies, node); }

/* Pairs of a graph and its count of nodes: this thread's captures, or with none of those, all. */
Words measure_captures(void) {
    Words sizes = {0};
    bool has_own = false;
    EACH(capture, captures) has_own |= capture->thread == &thread;
    EACH(capture, captures) {
        size_t count = 0;
        if ((!has_own || capture->thread == &thread) && !CU(cuGraphGetNodes, capture->graph, NULL, &count))
            PUSH(sizes, capture->graph), PUSH(sizes, count);
    }
    return sizes;
}

/* False if no graph has grown since `sizes` were measured. */
bool label_new_nodes(const Words *sizes, const LibraryArguments *arguments) {
    CapturedCall *made = NULL;
    for (size_t i = 0; i < sizes->count; i += 2)
        EACH(capture, captures) {
            if (capture->graph != sizes->items[i]) continue;
            Words nodes = nodes_of(capture->graph);
            for (size_t at = sizes->items[i + 1]; at < nodes.count; at++) {
                if (!made) made = copy_of(&(CapturedCall){*arguments}, sizeof *made);
                made->node_count++;
                map_set(&library_calls, nodes.items[at], made);
                PUSH(capture->labelled, nodes.items[at]);
            }
            free(nodes.items);
        }
    return made;
}

static Handle graph_being_captured(Handle stream) {
    Handle graph = 0;
    int state = 0;
    uint64_t id;
    return CU(cuStreamGetCaptureInfo_v2, stream, &state, &id, &graph, NULL, NULL) || !state ? 0 : graph;
}

static void begin_capture(Call *call) {
    __atomic_add_fetch(&graph_captures, 1, __ATOMIC_SEQ_CST);
    if (proceed(call)) return (void)__atomic_sub_fetch(&graph_captures, 1, __ATOMIC_SEQ_CST);
    lock();
    PUSH(captures, (Capture){graph_being_captured(stream_arg(call, 0)), &thread});
    unlock();
}

static void end_capture(Call *call) {
    Handle stream = stream_arg(call, 0);
    bool was = is_capturing(stream);
    lock(); /* The graph of a capture that was spoiled is not given out, and goes with this call. */
    Handle graph = was ? graph_being_captured(stream) : 0;
    unlock();
    int status = proceed(call);
    if (!was || is_capturing(stream)) return;
    __atomic_sub_fetch(&graph_captures, 1, __ATOMIC_SEQ_CST);
    lock();
    for (size_t i = captures.count; i--;) {
        Capture *capture = &captures.items[i];
        if (graph ? capture->graph != graph : graph_captures && capture->thread != &thread) continue;
        if (status)
            EACH(node, capture->labelled) map_take(&library_calls, *node);
        free(capture->labelled.items);
        REMOVE(captures, i);
    }
    unlock();
}

static Handle child_of(Handle node) {
    uint32_t type;
    Handle child;
    bool is_child = !CU(cuGraphNodeGetType, node, &type) && type == NODE_GRAPH;
    return is_child && !CU(cuGraphChildGraphNodeGetGraph, node, &child) ? child : 0;
}

static void copy_labels(Handle to, Handle from) {
    if (!library_calls.count || !to || !from) return;
    Words copies = nodes_of(to), originals = nodes_of(from);
    for (size_t i = 0; copies.count == originals.count && i < copies.count; i++) {
        void *label = map_get(&library_calls, originals.items[i]);
        Handle child = label ? 0 : child_of(copies.items[i]);
        if (label) map_set(&library_calls, copies.items[i], label);
        if (child) copy_labels(child, child_of(originals.items[i]));
    }
    free(copies.items), free(originals.items);
}

static void clone_graph(Call *call) { copy_labels(pointee(call, 0), arg(call, 1)); }

static void add_child(Call *call) { copy_labels(child_of(pointee(call, 0)), arg(call, 4)); }

/* The variant is the place of the node's parameters among the arguments. */
static void add_any(Call *call) {
    const AnyNode *given = pointer(call, call->variant);
    if (given->type == NODE_GRAPH) copy_labels(child_of(pointee(call, 0)), given->handle);
    if (given->type == NODE_CONDITIONAL) {
        Words *graphs = zeroed(sizeof *graphs);
        for (uint32_t i = 0; i < given->conditional.size; i++) PUSH(*graphs, given->conditional.bodies[i]);
        map_set(&bodies, pointee(call, 0), graphs);
    }
}

static void forget_graph(Handle graph);

/* Its handle may be given out again. */
static void forget_node(Handle node) {
    Words *graphs = map_take(&bodies, node);
    map_take(&library_calls, node);
    forget_breakpoint(node);
    forget_captured_work(node);
    forget_graph(child_of(node));
    if (!graphs) return;
    EACH(graph, *graphs) forget_graph(*graph);
    free(graphs->items), free(graphs);
}

static void forget_graph(Handle graph) {
    Words nodes = graph ? nodes_of(graph) : (Words){0};
    EACH(node, nodes) forget_node(*node);
    free(nodes.items);
}

static void destroy_graph(Call *call) { forget_graph(arg(call, 0)); }

static void destroy_node(Call *call) {
    if (arg(call, 0)) forget_node(arg(call, 0));
}

/* The node is no longer what was captured. */
static void change_node(Call *call) {
    map_take(&library_calls, arg(call, 0));
    forget_captured_work(arg(call, 0));
}

const Handler stream_capture_handlers[] = {
    {"cuStreamBeginCapture*", begin_capture},
    {"cuStreamEndCapture", end_capture},
    {"cuGraphClone", clone_graph, .when = AFTER},
    {"cuGraphAddChildGraphNode", add_child, .when = AFTER},
    {"cuGraphAddNode", add_any, 4, AFTER},
    {"cuGraphAddNode_v*", add_any, 5, AFTER},
    {"cuGraphDestroy", destroy_graph, .when = BEFORE},
    {"cuGraphDestroyNode", destroy_node, .when = BEFORE},
    {"cuGraphKernelNodeSetParams*", change_node, .when = AFTER},
    {"cuGraphMemcpyNodeSetParams", change_node, .when = AFTER},
    {"cuGraphMemsetNodeSetParams", change_node, .when = AFTER},
    {"cuGraphNodeSetParams*", change_node, .when = AFTER},
    {0},
};
