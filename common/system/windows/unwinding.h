/* As linux/unwinding.h. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

typedef bool FrameVisitor(uintptr_t address, uintptr_t above, void *argument);

void walk_frames(FrameVisitor *visit, void *argument);
