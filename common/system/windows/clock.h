/* As linux/clock.h. */
#pragma once
#include <stdint.h>

uint64_t monotonic_ns(void);
void sleep_ns(uint64_t nanoseconds);
