/* Graphs. An executable graph cannot be asked what it holds, so we copy its nodes when it is instantiated and
 * follow its updates. Where its work is watched, we issue the nodes ourselves, one at a time and in an order
 * that its edges allow, in place of launching it. Otherwise it is launched, and its nodes get unwatched
 * steps.
 */
#include "agent.h"

typedef struct Graph Graph;

typedef struct {
    Handle handle;
    uint32_t type;
    bool disabled;
    union {
        Launch launch;
        Copy3D copy;
        FillNode fill;
        HostNode host;
        Handle event;
        AllocateNode memory;
        Graph *child;
    };
} Node;

struct Graph {
    VECTOR(Node) nodes; /* each after those that it depends on */
};

typedef struct {
    const Node *node;
    Handle stream;
} Issued;

enum { NODE_UNKNOWN = 1000 };

static Map graphs; /* by the executable's handle */

static Graph *copy_graph(const Call *call, Handle graph);

static void free_graph(Graph *graph);

static void clear_node(Node *node) {
    if (node->type == NODE_KERNEL) free(node->launch.parameters);
    if (node->type == NODE_GRAPH) free_graph(node->child);
}

static void free_graph(Graph *graph) {
    if (!graph) return;
    EACH(node, graph->nodes) clear_node(node);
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

static bool read_node(const Call *call, Node *node) {
    Handle handle = node->handle, child;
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
        return !CU(cuGraphChildGraphNodeGetGraph, handle, &child) && (node->child = copy_graph(call, child));
    default: return node->type == NODE_EMPTY;
    }
}

typedef struct {
    Handle handle;
    Words after; /* the places of those that it depends on */
    size_t next;
    bool taken;
} Vertex;

static void read_edges(Handle graph, Vertex *vertices, const Map *places) {
    size_t count = 0;
    bool with_data = !CU(cuGraphGetEdges_v2, graph, NULL, NULL, NULL, &count);
    if ((!with_data && CU(cuGraphGetEdges, graph, NULL, NULL, &count)) || !count) return;
    Handle *from = zeroed(3 * 8 * count), *to = from + count;
    if (!(with_data ? CU(cuGraphGetEdges_v2, graph, from, to, to + count, &count)
                    : CU(cuGraphGetEdges, graph, from, to, &count)))
        for (size_t i = 0; i < count; i++) {
            Vertex *later = &vertices[(size_t)map_get(places, to[i])];
            PUSH(later->after, (size_t)map_get(places, from[i]));
        }
    free(from);
}

static Graph *copy_graph(const Call *call, Handle handle) {
    size_t count = 0;
    if (CU(cuGraphGetNodes, handle, NULL, &count)) return NULL;
    Handle *handles = zeroed(8 * count);
    if (count) CU(cuGraphGetNodes, handle, handles, &count);
    Vertex *vertices = zeroed(count * sizeof *vertices);
    Map places = {0};
    for (size_t i = 0; i < count; i++) map_set(&places, vertices[i].handle = handles[i], (void *)i);
    read_edges(handle, vertices, &places);

    Graph *graph = zeroed(sizeof *graph);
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
            node.handle = vertex->handle;
            if (!read_node(call, &node)) node.type = NODE_UNKNOWN;
            PUSH(graph->nodes, node);
            free(vertex->after.items);
            path.count--;
        }
    }
    free(path.items), free(places.pairs), free(vertices), free(handles);
    return graph;
}

static void instantiate(Call *call) {
    if (proceed(call)) return;
    lock();
    free_graph(map_take(&graphs, pointee(call, 0)));
    map_set(&graphs, pointee(call, 0), copy_graph(call, arg(call, 1)));
    unlock();
}

/* Nodes are still known by the handles that they had when the graph was instantiated. */
static Graph *renew(const Call *call, Graph *old, Handle handle) {
    Graph *graph = copy_graph(call, handle);
    for (size_t i = 0; graph && old && i < MIN(graph->nodes.count, old->nodes.count); i++) {
        graph->nodes.items[i].handle = old->nodes.items[i].handle;
        graph->nodes.items[i].disabled = old->nodes.items[i].disabled;
    }
    free_graph(old);
    return graph;
}

static void update(Call *call) {
    if (proceed(call)) return;
    lock();
    map_set(&graphs, arg(call, 0), renew(call, map_get(&graphs, arg(call, 0)), arg(call, 1)));
    unlock();
}

static Node *find_node(Graph *graph, Handle handle) {
    Node *found = NULL;
    if (graph)
        EACH(node, graph->nodes) {
            if (node->handle == handle) return node;
            if (node->type == NODE_GRAPH && (found = find_node(node->child, handle))) break;
        }
    return found;
}

static void set_node(const Call *call, Node *node, const AnyNode *given) {
    switch (node->type) {
    case NODE_KERNEL:
        if (!set_kernel(call, node, &given->kernel)) node->type = NODE_UNKNOWN;
        break;
    case NODE_COPY: node->copy = given->copy; break;
    case NODE_FILL: node->fill = given->fill; break;
    case NODE_HOST: node->host = given->host; break;
    case NODE_WAIT:
    case NODE_RECORD: node->event = given->handle; break;
    case NODE_GRAPH:
        if (!(node->child = renew(call, node->child, given->handle))) node->type = NODE_UNKNOWN;
        break;
    }
}

enum { BY_VALUE = 0, ANY_NODE = -1, ENABLING = -2 };

/* A variant above 0 is the size of the structure that the call gives. */
static void update_node(Call *call) {
    if (proceed(call)) return;
    lock();
    Node *node = find_node(map_get(&graphs, arg(call, 0)), arg(call, 1));
    AnyNode given;
    memset(&given, 0, sizeof given);
    if (call->variant == BY_VALUE) given.handle = arg(call, 2);
    if (call->variant == ANY_NODE) given = *(AnyNode *)pointer(call, 2);
    if (node && call->variant > 0)
        memcpy(node->type == NODE_COPY ? (void *)&given.copy : &given.kernel, pointer(call, 2),
               call->variant);
    if (node && call->variant == ENABLING) node->disabled = !arg32(call, 2);
    else if (node) set_node(call, node, &given);
    unlock();
}

static void destroy(Call *call) {
    lock();
    free_graph(map_take(&graphs, arg(call, 0)));
    unlock();
    proceed(call);
}

static int issue_kernel(const Launch *launch, Handle stream) {
    const Kernel *kernel = launch->kernel;
    void **parameters = zeroed(8 * kernel->parameter_count);
    for (uint32_t i = 0; i < kernel->parameter_count; i++)
        parameters[i] = launch->parameters + kernel->parameters[i].offset;
    LaunchAttribute attributes[2] = {0};
    LaunchConfig config = {.shared = launch->shared, .stream = stream, .attributes = attributes};
    memcpy(config.grid, launch->grid, sizeof config.grid);
    memcpy(config.block, launch->block, sizeof config.block);
    const uint32_t *cluster = launch->cluster;
    if (launch->cooperative)
        attributes[config.attribute_count++] = (LaunchAttribute){ATTRIBUTE_COOPERATIVE, {1}};
    if (*cluster)
        attributes[config.attribute_count++] =
            (LaunchAttribute){ATTRIBUTE_CLUSTER, {cluster[0], cluster[1], cluster[2]}};
    int status = CU(cuLaunchKernelEx, &config, launch->function, parameters, NULL);
    free(parameters);
    return status;
}

static int issue_fill(const FillNode *fill, Handle stream) {
    static const int LINEAR[] = {AT_cuMemsetD8Async, AT_cuMemsetD16Async, AT_cuMemsetD32Async};
    static const int PITCHED[] = {AT_cuMemsetD2D8Async, AT_cuMemsetD2D16Async, AT_cuMemsetD2D32Async};
    int size = MIN(fill->element / 2, 2);
    if (fill->height == 1)
        return call_driver(LINEAR[size], (uint64_t[11]){fill->address, fill->value, fill->width, stream});
    return call_driver(PITCHED[size], (uint64_t[11]){fill->address, fill->pitch, fill->value, fill->width,
                                                     fill->height, stream});
}

static int issue_node(void *argument) {
    const Node *node = ((Issued *)argument)->node;
    Handle stream = ((Issued *)argument)->stream;
    switch (node->type) {
    case NODE_KERNEL: return issue_kernel(&node->launch, stream);
    case NODE_COPY: return CU(cuMemcpy3DAsync_v2, &node->copy, stream);
    case NODE_FILL: return issue_fill(&node->fill, stream);
    case NODE_HOST:
        return expect_host_work(), CU(cuLaunchHostFunc, stream, node->host.function, node->host.data);
    case NODE_WAIT: return CU(cuStreamWaitEvent, stream, node->event, 0);
    case NODE_RECORD: return CU(cuEventRecord, node->event, stream);
    default: return 0;
    }
}

typedef VECTOR(const Node *) Nodes;

static void flatten(const Graph *graph, Nodes *nodes) {
    EACH(node, graph->nodes) {
        if (node->type == NODE_GRAPH) flatten(node->child, nodes);
        else if (!node->disabled) PUSH(*nodes, node);
    }
}

static bool is_transfer(const Node *node) { return node->type == NODE_COPY || node->type == NODE_FILL; }

static Transfer transfer_of(const Node *node) {
    return node->type == NODE_COPY ? copy_transfer(&node->copy) : fill_transfer(&node->fill);
}

static int run_nodes(Work work, const Nodes *nodes) {
    int status = 0;
    for (size_t i = 0; i < nodes->count && !status; i++) {
        Issued issued = {nodes->items[i], work.stream};
        work.node = i + 1;
        if (issued.node->type == NODE_KERNEL) {
            status = run_launch(work, &issued.node->launch, issue_node, &issued);
        } else if (is_transfer(issued.node)) {
            lock();
            Transfer transfer = transfer_of(issued.node);
            unlock();
            status = run_transfers(work, &transfer, 1, issue_node, &issued);
        } else {
            status = issue_node(&issued);
        }
    }
    return status;
}

static void run_whole(Call *call, Work work, const Nodes *nodes) {
    begin_work(&work);
    watch(&work, &(PageList){0}, false);
    int status = proceed(call);
    lock();
    uint64_t last = 0;
    for (size_t i = 0; i < nodes->count && !status; i++) {
        const Node *node = nodes->items[i];
        Work part = {call, .node = i + 1};
        if (node->type == NODE_KERNEL) emit_launch(&part, last = new_step(), &node->launch);
        if (node->type == NODE_HOST) expect_host_work();
        if (node->type == NODE_FREE) remove_range(call, node->memory.address, 1);
        if (node->type == NODE_ALLOCATE)
            add_allocation(
                call, 0,
                (Allocation){
                    .address = node->memory.address, .size = node->memory.size, .context = work.context},
                NULL);
        if (is_transfer(node)) {
            Transfer transfer = transfer_of(node);
            uint64_t step = emit_transfer(&part, &transfer);
            if (step) last = step;
        }
    }
    era++;
    end_work(&work, status ? 0 : last ? last : plain_step(call, STEP_FOUND));
}

static void launch(Call *call) {
    Work work = {call, .stream = stream_arg(call, 1)};
    if (is_capturing(work.stream)) return (void)proceed(call);
    Nodes nodes = {0};
    lock();
    const Graph *graph = map_get(&graphs, arg(call, 0));
    if (graph) flatten(graph, &nodes);
    work.context = current_context();
    unlock();
    uint64_t count = session[SESSION_LAUNCHES];
    bool watched = in_window(count + 1) && !session[SESSION_BY_KERNEL], separable = graph;
    EACH(each, nodes) {
        const Node *node = *each;
        if (node->type == NODE_KERNEL) watched |= is_watched(node->launch.kernel, ++count);
        separable &=
            node->type <= NODE_RECORD && (node->type != NODE_KERNEL || node->launch.context == work.context);
    }
    if (watched && separable) answer(call, run_nodes(work, &nodes));
    else run_whole(call, work, &nodes);
    if (watched && !separable)
        note(
            "a graph has conditional, memory or semaphore nodes, or spans devices: it ran whole, and its "
            "outputs were not captured");
    free(nodes.items);
}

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
    {"cuGraphExecDestroy", destroy},
    {"cuGraphLaunch", launch},
    {0},
};
