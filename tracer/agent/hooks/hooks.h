/* The top layer: every way in which the program enters the agent. No code of ours calls it.
 *
 *   thunks.S, hooks.c   a hooked function; plans.c has the table of them
 *   linux/, windows/    installing the hooks, and seeing threads start
 *   nvtx.c              NVTX's injection interface
 *   stacks.c            with python_frames.c, who made a call
 */
#pragma once

#define MOST_HOOKS 32768
#define THUNK_BYTES 16
