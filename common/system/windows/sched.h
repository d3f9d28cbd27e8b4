/* The part of POSIX's scheduling that our C code uses. */
#pragma once

int sched_yield(void);
