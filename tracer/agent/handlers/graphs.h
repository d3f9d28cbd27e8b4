/* Our copy of an executable graph.
 *
 *   graphs.c           copies a graph when it is instantiated, and follows its updates
 *   stream_capture.c   what a node does not say of itself: its library call, its conditional bodies
 *   captured_work.c    what went into a capture, for a driver that describes no node
 *   graph_launch.c     runs the nodes one at a time
 *   breakpoints.c      stops a running graph before each node
 */
#pragma once
#include "internal.h"

typedef struct Graph Graph;

/* A library call that was made during a capture. */
typedef struct {
    LibraryArguments arguments;
    size_t node_count;
} CapturedCall;

enum { NODE_UNKNOWN = 1000 };

typedef struct {
    Handle handle;     /* what the program calls it */
    Handle breakpoint; /* what its breakpoint calls it */
    uint32_t type;
    bool disabled;
    const CapturedCall *library;
    Words after;              /* the places in its graph of those that it depends on */
    VECTOR(Graph *) children; /* a child graph, or a conditional node's bodies */
    union {
        Launch launch;
        Copy3D copy;
        FillNode fill;
        HostNode host;
        Handle event;
        AllocateNode memory;
    };
} Node;

struct Graph {
    Handle source;
    VECTOR(Node) nodes;     /* each after those that it depends on */
    size_t old_breakpoints; /* that `source` had already */
    Context *stops_in;      /* the context of its breakpoints, if it has them */
};

/* ---- graphs.c ---- */

const Graph *executable_graph(Handle handle);
bool is_separable(const Graph *graph, const Context *context);

/* ---- stream_capture.c ---- */

Words nodes_of(Handle graph); /* the caller frees them */
const CapturedCall *library_call_of(Handle node);
const Words *bodies_of(Handle node); /* NULL if they are unknown */

/* ---- captured_work.c ---- */

bool recall_node(Node *node); /* false if its work was not kept */
void sort_as_captured(Handle *nodes, size_t count);
void forget_captured_work(Handle node);

/* ---- breakpoints.c ---- */

bool add_breakpoints(Graph *graph, Context *context, Words *added);
bool remove_breakpoints(Words *added);
bool is_breakpoint(Handle node);
void forget_breakpoint(Handle node);
