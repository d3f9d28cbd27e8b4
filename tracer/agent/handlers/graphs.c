/* An executable graph cannot be asked what it holds, so we copy its nodes when it is instantiated, and follow
 * its updates.
 */
#include "graphs.h"

static Map graphs; /* by the executable's handle */

static Graph *copy_graph(const Call *call, Handle graph);

static void free_graph(Graph *graph);

static void clear_node(Node *node) {
    if (node->type == NODE_KERNEL) free(node->launch.parameters);
    EACH(child, node->children) free_graph(*child);
    free(node->children.items);
}

static void free_graph(Graph *graph) {
    if (!graph) return;
    EACH(node, graph->nodes) clear_node(node), free(node->after.items);
    free(graph->nodes.items);
    free(graph);
}

static bool set_kernel(const Call *call, Node *node, const KernelNode *given) {
    Launch *launch = &node->launch;
    free(launch->parameters);
    launch->parameters = NULL;
    launch->function = given->function ? given->function : given->kernel;
    launch->context = !given->function && given->context ? context_of(given->context) : current_context();
    launch->shared = given->shared;
    memcpy(launch->grid, given->grid, sizeof launch->grid);
    memcpy(launch->block, given->block, sizeof launch->block);
    return describe_launch(call, launch, given->parameters, given->extra);
}

static bool read_kernel(const Call *call, Node *node) {
    KernelNode given = {0};
    uint32_t value[16] = {0};
    if (CU(cuGraphKernelNodeGetParams_v2, node->handle, &given) &&
        CU(cuGraphKernelNodeGetParams, node->handle, &given))
        return false;
    if (!CU(cuGraphKernelNodeGetAttribute, node->handle, ATTRIBUTE_COOPERATIVE, value))
        node->launch.cooperative = *value;
    if (!CU(cuGraphKernelNodeGetAttribute, node->handle, ATTRIBUTE_CLUSTER, value))
        memcpy(node->launch.cluster, value, sizeof node->launch.cluster);
    return set_kernel(call, node, &given);
}

static bool read_children(const Call *call, Node *node, const Words *handles) {
    if (!handles) return false;
    EACH(handle, *handles) {
        Graph *child = copy_graph(call, *handle);
        if (!child) return false;
        PUSH(node->children, child);
    }
    return true;
}

static bool read_node(const Call *call, Node *node) {
    Handle handle = node->handle, child;
    if (recall_node(node)) return true;
    if (CU(cuGraphNodeGetType, handle, &node->type)) return false;
    switch (node->type) {
    case NODE_KERNEL: return read_kernel(call, node);
    case NODE_COPY: return !CU(cuGraphMemcpyNodeGetParams, handle, &node->copy);
    case NODE_FILL: return !CU(cuGraphMemsetNodeGetParams, handle, &node->fill);
    case NODE_HOST: return !CU(cuGraphHostNodeGetParams, handle, &node->host);
    case NODE_WAIT: return !CU(cuGraphEventWaitNodeGetEvent, handle, &node->event);
    case NODE_RECORD: return !CU(cuGraphEventRecordNodeGetEvent, handle, &node->event);
    case NODE_ALLOCATE: return !CU(cuGraphMemAllocNodeGetParams, handle, &node->memory);
    case NODE_FREE: return !CU(cuGraphMemFreeNodeGetParams, handle, &node->memory.address);
    case NODE_GRAPH:
        return !CU(cuGraphChildGraphNodeGetGraph, handle, &child) &&
               read_children(call, node, &(Words){&child, 1});
    case NODE_CONDITIONAL: return read_children(call, node, bodies_of(handle));
    case NODE_EMPTY:
    case NODE_SIGNAL_SEMAPHORE:
    case NODE_WAIT_SEMAPHORE:
    case NODE_VALUES: return true;
    default: return false;
    }
}

typedef struct {
    Handle handle;
    Words after;        /* the places of those that it depends on */
    size_t next, place; /* the second is in the copy */
    bool taken;
} Vertex;

/* False if the driver does not tell them. */
static bool read_edges(Handle graph, Vertex *vertices, const Map *places) {
    size_t count = 0;
    bool with_data = !CU(cuGraphGetEdges_v2, graph, NULL, NULL, NULL, &count);
    if (!with_data && CU(cuGraphGetEdges, graph, NULL, NULL, &count)) return false;
    if (!count) return true;
    Handle *from = zeroed(3 * 8 * count), *to = from + count;
    int status = with_data ? CU(cuGraphGetEdges_v2, graph, from, to, to + count, &count)
                           : CU(cuGraphGetEdges, graph, from, to, &count);
    for (size_t i = 0; i < count && !status; i++) {
        Vertex *later = &vertices[(size_t)map_get(places, to[i])];
        PUSH(later->after, (size_t)map_get(places, from[i]));
    }
    free(from);
    return !status;
}

static Graph *copy_graph(const Call *call, Handle handle) {
    size_t count = 0;
    if (CU(cuGraphGetNodes, handle, NULL, &count)) return NULL;
    Handle *handles = zeroed(8 * count);
    if (count) CU(cuGraphGetNodes, handle, handles, &count);
    sort_as_captured(handles, count);
    Vertex *vertices = zeroed(count * sizeof *vertices);
    Map places = {0};
    for (size_t i = 0; i < count; i++) map_set(&places, vertices[i].handle = handles[i], (void *)i);
    bool has_edges = read_edges(handle, vertices, &places);

    Graph *graph = copy_of(&(Graph){handle}, sizeof *graph);
    Words path = {0};
    for (size_t root = 0; root < count; root++) {
        if (!vertices[root].taken) vertices[root].taken = true, PUSH(path, root);
        while (path.count) {
            Vertex *vertex = &vertices[path.items[path.count - 1]];
            if (vertex->next < vertex->after.count) {
                size_t earlier = vertex->after.items[vertex->next++];
                if (!vertices[earlier].taken) vertices[earlier].taken = true, PUSH(path, earlier);
                continue;
            }
            Node node;
            memset(&node, 0, sizeof node);
            node.handle = node.breakpoint = vertex->handle;
            node.library = library_call_of(node.handle);
            if (is_breakpoint(node.handle)) {
                graph->old_breakpoints++;
            } else {
                if (!read_node(call, &node)) node.type = NODE_UNKNOWN;
                EACH(earlier, vertex->after)
                    if (!is_breakpoint(vertices[*earlier].handle)) PUSH(node.after, vertices[*earlier].place);
                if (!has_edges && graph->nodes.count) PUSH(node.after, graph->nodes.count - 1);
                vertex->place = graph->nodes.count;
                PUSH(graph->nodes, node);
            }
            free(vertex->after.items);
            path.count--;
        }
    }
    free(path.items), free(places.pairs), free(vertices), free(handles);
    return graph;
}

const Graph *executable_graph(Handle handle) { return map_get(&graphs, handle); }

/* Whether each of its nodes can be issued by a call of its own. */
bool is_separable(const Graph *graph, const Context *context) {
    EACH(node, graph->nodes) {
        if (node->type > NODE_RECORD || (node->type == NODE_KERNEL && node->launch.context != context))
            return false;
        EACH(child, node->children)
            if (!is_separable(*child, context)) return false;
    }
    return true;
}

static void instantiate(Call *call) {
    Words added = {0};
    lock();
    Graph *graph = copy_graph(call, arg(call, 1));
    Context *context = current_context();
    if (graph && session[SESSION_LEVEL] != LEVEL_CALLS && !is_separable(graph, context))
        add_breakpoints(graph, context, &added);
    unlock();
    int status = proceed(call);
    lock();
    bool try_without = status && added.count;
    try_without &= remove_breakpoints(&added);
    unlock();
    if (try_without) graph->stops_in = NULL, status = proceed(call);
    if (status) return free_graph(graph);
    lock();
    free_graph(map_take(&graphs, pointee(call, 0)));
    map_set(&graphs, pointee(call, 0), graph);
    unlock();
}

/* Nodes are still known by the handles that they had when the graph was instantiated. */
static void inherit(Graph *graph, const Graph *old) {
    for (size_t i = 0; graph && old && i < MIN(graph->nodes.count, old->nodes.count); i++) {
        Node *node = &graph->nodes.items[i], *was = &old->nodes.items[i];
        node->handle = was->handle, node->disabled = was->disabled;
        for (size_t j = 0; j < MIN(node->children.count, was->children.count); j++)
            inherit(node->children.items[j], was->children.items[j]);
    }
}

/* Makes a call that updates `*graph`, which is `top` or a part of it, from `source`. An update must keep the
 * shape, so `source` gets breakpoints if `top` has them. The lock is held, and is let go meanwhile.
 */
static void renew(Call *call, const Graph *top, Graph **graph, Handle source) {
    Words added = {0};
    Graph *fresh = copy_graph(call, source);
    if (fresh && top && top->stops_in) add_breakpoints(fresh, top->stops_in, &added);
    unlock();
    int status = proceed(call);
    lock();
    remove_breakpoints(&added);
    if (status || !fresh) return free_graph(fresh);
    inherit(fresh, *graph);
    free_graph(*graph);
    *graph = fresh;
}

static void update(Call *call) {
    lock();
    Graph *graph = map_get(&graphs, arg(call, 0));
    renew(call, graph, &graph, arg(call, 1));
    if (graph) map_set(&graphs, arg(call, 0), graph);
    unlock();
}

static Node *find_node(Graph *graph, Handle handle) {
    Node *found;
    if (graph)
        EACH(node, graph->nodes) {
            if (node->handle == handle) return node;
            EACH(child, node->children)
                if ((found = find_node(*child, handle))) return found;
        }
    return NULL;
}

static void set_node(const Call *call, Node *node, const AnyNode *given) {
    node->library = NULL;
    switch (node->type) {
    case NODE_KERNEL:
        if (!set_kernel(call, node, &given->kernel)) node->type = NODE_UNKNOWN;
        break;
    case NODE_COPY: node->copy = given->copy; break;
    case NODE_FILL: node->fill = given->fill; break;
    case NODE_HOST: node->host = given->host; break;
    case NODE_WAIT:
    case NODE_RECORD: node->event = given->handle; break;
    }
}

enum { BY_VALUE = 0, ANY_NODE = -1, ENABLING = -2 };

/* A variant above 0 is the size of the structure that the call gives. */
static void update_node(Call *call) {
    AnyNode given;
    memset(&given, 0, sizeof given);
    if (call->variant == BY_VALUE) given.handle = arg(call, 2);
    if (call->variant == ANY_NODE) api_read(&call->registers->frame, &given, arg(call, 2), sizeof given);
    lock();
    Graph *graph = map_get(&graphs, arg(call, 0));
    Node *node = find_node(graph, arg(call, 1));
    if (node && node->type == NODE_GRAPH && given.handle) {
        renew(call, graph, node->children.items, given.handle);
        return unlock();
    }
    unlock();
    if (proceed(call)) return;
    lock();
    if (node && call->variant > 0)
        memcpy(node->type == NODE_COPY ? (void *)&given.copy : &given.kernel, pointer(call, 2),
               call->variant);
    if (node && call->variant == ENABLING) node->disabled = !arg32(call, 2);
    else if (node) set_node(call, node, &given);
    unlock();
}

static void destroy(Call *call) { free_graph(map_take(&graphs, arg(call, 0))); }

const Handler graph_handlers[] = {
    {"cuGraphInstantiate*", instantiate},
    {"cuGraphExecUpdate*", update},
    {"cuGraphExecKernelNodeSetParams", update_node, offsetof(KernelNode, kernel)},
    {"cuGraphExecKernelNodeSetParams_v2", update_node, sizeof(KernelNode)},
    {"cuGraphExecMemcpyNodeSetParams", update_node, sizeof(Copy3D)},
    {"cuGraphExecMemsetNodeSetParams", update_node, sizeof(FillNode)},
    {"cuGraphExecHostNodeSetParams", update_node, sizeof(HostNode)},
    {"cuGraphExecChildGraphNodeSetParams", update_node, BY_VALUE},
    {"cuGraphExecEventRecordNodeSetEvent", update_node, BY_VALUE},
    {"cuGraphExecEventWaitNodeSetEvent", update_node, BY_VALUE},
    {"cuGraphExecNodeSetParams", update_node, ANY_NODE},
    {"cuGraphNodeSetEnabled", update_node, ENABLING},
    {"cuGraphExecDestroy", destroy, .when = BEFORE},
    {0},
};
