/* As linux/this_process.h. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

int process_id(void);
int thread_id(void);
bool is_last_thread_at_exit(void);
bool read_variable(const char *name, char *value, size_t size);
void find_stack(uintptr_t *low, uintptr_t *high);

/* No heap is known to have no holes. */
static inline uintptr_t heap_start(void) { return 0; }
static inline uintptr_t heap_end(void) { return 0; }
