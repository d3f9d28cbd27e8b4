/* As linux/pages.h. Mapped pages count against the page file, and only all that one call gave can be unmapped. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

void *map_pages(size_t bytes);
static inline void *map_small_pages(size_t bytes) { return map_pages(bytes); }
void unmap_pages(void *start, size_t bytes);
void *map_shared(int handle, size_t bytes);
static inline void *map_shared_on_demand(int handle, size_t bytes) { return map_shared(handle, bytes); }
void *map_shared_aligned(int handle, size_t bytes, size_t alignment);
void unmap_shared(void *start, size_t bytes);
void *reserve_addresses(size_t bytes, size_t alignment);
bool claim_addresses(uint64_t address, size_t bytes);
bool is_mapped(uint64_t address, size_t bytes);
bool is_readable(uint64_t address);
bool write_checked(void *address, const void *data, size_t bytes);
