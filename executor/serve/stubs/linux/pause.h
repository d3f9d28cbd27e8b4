#pragma once

// Gives what `work` gave, which is 0 or an errno, or EPERM if the threads cannot be stopped.
__attribute__((visibility("hidden"))) int while_paused(int (*work)(void *), void *argument);

// The process that may read and write our memory.
__attribute__((visibility("hidden"))) extern int worker_pid;
