/* Launching a graph. Where its work is watched, its nodes run one at a time, in an order that its edges
 * allow: we issue them ourselves in place of the graph, or else launch it and stop at its breakpoints.
 * Otherwise it is launched, and its nodes get unwatched steps.
 */
#include "graphs.h"

typedef struct {
    const Node *node;
    Handle stream;
} Issued;

typedef struct {
    const Node *node;
    bool is_conditional; /* it may run any number of times */
    size_t alias;        /* its own index, or that of the outermost conditional node around it */
    Words after;         /* the entries that it depends on */
} Entry;

typedef VECTOR(Entry) Entries;

/* One launch of a graph. */
typedef struct {
    Call *call;
    Work work; /* its `node` counts those that have run */
    Entries entries;
    bool has_branches; /* some entry does not depend on the one before it */
    LibraryCall library;
    size_t library_nodes_left;
} Run;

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
    if (node->disabled) return 0;
    switch (node->type) {
    case NODE_KERNEL: return issue_kernel(&node->launch, stream);
    case NODE_COPY: return copy_async(&node->copy, stream);
    case NODE_FILL: return issue_fill(&node->fill, stream);
    case NODE_HOST: return CU(cuLaunchHostFunc, stream, node->host.function, node->host.data);
    case NODE_WAIT: return CU(cuStreamWaitEvent, stream, node->event, 0);
    case NODE_RECORD: return CU(cuEventRecord, node->event, stream);
    default: return 0;
    }
}

/* What follows a child graph depends on all of its nodes. Those of a conditional node count as that node,
 * which follows itself. */
static void flatten(const Graph *graph, const Entry *parent, Entries *entries) {
    Words starts = {0};
    EACH(node, graph->nodes) {
        PUSH(starts, entries->count);
        Entry entry = {node, parent && (parent->is_conditional || parent->node->type == NODE_CONDITIONAL)};
        entry.alias = entry.is_conditional ? parent->alias : entries->count;
        if (parent && (entry.is_conditional || !node->after.count)) PUSH(entry.after, parent->alias);
        for (size_t n = 0; !entry.is_conditional && n < node->after.count; n++)
            for (size_t i = starts.items[node->after.items[n]]; i < starts.items[node->after.items[n] + 1];
                 i++)
                PUSH(entry.after, i);
        PUSH(*entries, entry);
        EACH(child, node->children) flatten(*child, &entry, entries);
    }
    free(starts.items);
}

static bool has_branches(const Entries *entries) {
    for (size_t i = 1; i < entries->count; i++) {
        bool follows = false;
        EACH(earlier, entries->items[i].after) follows |= *earlier == entries->items[i - 1].alias;
        if (!follows) return true;
    }
    return false;
}

static bool is_transfer(const Node *node) { return node->type == NODE_COPY || node->type == NODE_FILL; }
static bool has_work(const Node *node) { return !node->disabled && node->type != NODE_GRAPH; }

static Transfer transfer_of(const Node *node) {
    return node->type == NODE_COPY ? copy_transfer(&node->copy) : fill_transfer(&node->fill);
}

/* What a node that is no launch and no transfer does to our tables. The lock is held. */
static void follow(const Run *run, const Node *node) {
    Allocation made = {.address = node->memory.address,
                       .size = node->memory.size,
                       .context = run->work.context,
                       .of_graph = true};
    switch (node->type) {
    case NODE_HOST: expect_host_work(); break;
    case NODE_ALLOCATE: add_allocation(run->call->id, 0, made, NULL); break;
    case NODE_FREE: remove_range(run->call->id, made.address, 1); break;
    case NODE_VALUES: generation++; break;
    case NODE_UNKNOWN:
        if (node->library && !session[SESSION_NATIVE]) break;
        generation++;
        note_gap("the driver would not describe a node of a graph, so its work has no step");
    }
}

/* A call is judged as one only if all of its nodes run together, as they were captured. */
static bool starts_library_call(const Run *run, size_t index) {
    const CapturedCall *library = run->entries.items[index].node->library;
    if (!library || library_call || index + library->node_count > run->entries.count) return false;
    for (size_t i = index; i < index + library->node_count; i++) {
        const Node *node = run->entries.items[i].node;
        if (node->library != library || !has_work(node)) return false;
    }
    return true;
}

static void end_library_nodes(Run *run) {
    LibraryCall *library = &run->library;
    bool is_unseen = !library->has_work && libraries_work_unseen();
    int status = is_unseen ? wait_for_work(&run->work) : 0;
    library->watched &= !run->library_nodes_left && status != NOT_READY;
    run->library_nodes_left = 0;
    end_library_call(library, ++run->work.node, is_unseen, status);
}

static int run_node(Run *run, size_t index, Issue *issue, void *argument) {
    const Entry *entry = &run->entries.items[index];
    const Node *node = entry->node;
    if (run->has_branches)
        emit(EVENT_NODE, WORDS(run->call->id, entry->alias, run->work.node + 1), entry->after.items,
             8 * entry->after.count);
    if (!has_work(node)) return issue(argument);
    if (starts_library_call(run, index)) {
        run->library = (LibraryCall){run->call->id, &node->library->arguments};
        run->library_nodes_left = node->library->node_count;
        begin_library_call(&run->library);
    } else if (node->type == NODE_UNKNOWN && node->library && !run->library_nodes_left) {
        note_gap("a library call in a graph was changed, so its work has no step");
        generation++;
    }
    run->work.node++;
    lock();
    Transfer transfer = is_transfer(node) ? transfer_of(node) : (Transfer){0};
    if (node->type == NODE_FREE) scan_before_freeing(run->call->id, node->memory.address);
    follow(run, node);
    unlock();
    int status = node->type == NODE_KERNEL ? run_launch(run->work, &node->launch, issue, argument)
                 : is_transfer(node)       ? run_transfers(run->work, &transfer, 1, issue, argument)
                                           : issue(argument);
    if (run->library_nodes_left && !--run->library_nodes_left) end_library_nodes(run);
    return status;
}

static int run_separately(Run *run) {
    int status = 0;
    for (size_t i = 0; i < run->entries.count && !status; i++) {
        const Node *node = run->entries.items[i].node;
        status = run_node(run, i, issue_node, &(Issued){node, run->work.stream});
    }
    if (run->library_nodes_left) end_library_nodes(run);
    return status;
}

static int issue_nothing(void *argument) { return (void)argument, 0; }

/* The nodes from `first` on get unwatched steps. */
static void run_unwatched(Run *run, size_t first, Issue *issue) {
    Work work = {run->call->id, run->work.context, run->work.stream, .is_opaque = true};
    begin_work(&work);
    watch(&work, &(PageList){0}, false);
    int status = issue(run->call);
    lock();
    uint64_t last = 0;
    for (size_t i = first; i < run->entries.count && !status; i++) {
        const Node *node = run->entries.items[i].node;
        if (run->entries.items[i].is_conditional)
            note_gap("the conditional nodes of a graph ran unwatched, so their work has no steps");
        if (!has_work(node) || run->entries.items[i].is_conditional) continue;
        Work part = {run->call->id, .node = ++run->work.node};
        follow(run, node);
        if (node->type == NODE_KERNEL) emit_launch(&part, last = new_step(), &node->launch);
        if (is_transfer(node)) {
            Transfer transfer = transfer_of(node);
            uint64_t step = emit_transfer(&part, &transfer);
            if (step) last = step;
        }
    }
    generation++;
    end_work(&work, status ? 0 : last ? last : plain_step(run->call->id, STEP_FOUND));
}

static int resume(void *mailbox) { return ((Mailbox *)mailbox)->arrived = 0; }

/* Gives the first entry that was not run by itself. All is over unless the mailbox is no longer armed. */
static size_t follow_breakpoints(Run *run) {
    Mailbox *mailbox = run->work.mailbox;
    Map places = {0};
    for (size_t i = 0; i < run->entries.count; i++)
        map_set(&places, run->entries.items[i].node->breakpoint, (void *)(i + 1));
    size_t next = 0;
    while (mailbox->armed && !wait_for_work(&run->work) && mailbox->armed && mailbox->arrived) {
        size_t place = (size_t)map_get(&places, mailbox->arrived);
        if (place) run_node(run, (next = place) - 1, resume, mailbox);
        else mailbox->armed = false; /* another graph has run into the mailbox */
    }
    if (run->library_nodes_left) end_library_nodes(run);
    free(places.pairs);
    return next;
}

/* False if the graph was not launched, since other work would not end. */
static bool run_to_breakpoints(Run *run, Mailbox *mailbox) {
    lock();
    const Thread *owner = exclusive_thread;
    bool is_exclusive = mailbox && wait_until_idle();
    if (is_exclusive) exclusive_thread = &thread;
    unlock();
    if (!is_exclusive) return false;
    *mailbox = (Mailbox){.armed = true};
    run->work.mailbox = mailbox;
    if (!proceed(run->call)) {
        size_t next = follow_breakpoints(run);
        if (!mailbox->armed) {
            note("a graph's node did not finish in time (see --timeout), so the rest of it was not captured");
            run_unwatched(run, next, issue_nothing);
        }
    }
    mailbox->armed = false;
    lock();
    exclusive_thread = owner;
    unlock();
    return true;
}

static bool has_watched_work(const Run *run) {
    uint64_t count = session[SESSION_LAUNCHES];
    if (in_window(count + 1) && !session[SESSION_BY_KERNEL]) return true;
    EACH(entry, run->entries) {
        const Node *node = entry->node;
        if (node->library && node->library->arguments.selected && in_window(count + 1)) return true;
        if (node->type == NODE_KERNEL && !node->disabled && is_watched(node->launch.kernel, ++count))
            return true;
    }
    return false;
}

static void launch(Call *call) {
    Run run = {call, {call->id, .stream = stream_arg(call, 1)}};
    if (is_capturing(run.work.stream)) return (void)proceed(call);
    lock();
    const Graph *graph = executable_graph(arg(call, 0));
    if (graph) flatten(graph, NULL, &run.entries);
    run.work.context = current_context();
    unlock();
    run.has_branches = has_branches(&run.entries);
    bool watched = has_watched_work(&run);
    if (watched && graph && is_separable(graph, run.work.context)) {
        answer(call, run_separately(&run));
    } else if (!(watched && graph && graph->stops_in && run_to_breakpoints(&run, graph->stops_in->mailbox))) {
        run_unwatched(&run, 0, issue_call);
        if (!graph && !(int)call->registers->result[0])
            note_gap("the driver would not list the nodes of a graph, so its work has no steps");
        else if (watched && graph) note("a graph could not be stopped at its nodes, so it was not captured");
    }
    EACH(entry, run.entries) free(entry->after.items);
    free(run.entries.items);
}

const Handler graph_launch_handlers[] = {
    {"cuGraphLaunch", launch},
    {0},
};
