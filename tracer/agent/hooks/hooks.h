/* The top layer: every way in which the program enters the agent. No code of ours calls it.
 *
 *   thunks.S, hooks.c   a hooked function; hooks.js installs the hooks, through the zluda_trace_* functions
 *   nvtx.c              NVTX's injection interface
 *   stacks.c            with python_frames.c, who made a call
 *   threads.c           pthread_create
 */
#pragma once

#define EXPORTED __attribute__((visibility("default")))
#define MOST_HOOKS 32768
#define THUNK_BYTES 16
