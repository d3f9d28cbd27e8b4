#include "containers.h"

#include <stdio.h>

static void *or_die(void *block) {
    if (block) return block;
    fputs("zluda-trace: out of memory in the recorded program\n", stderr);
    abort();
}

void *resized(void *block, size_t size) { return or_die(realloc(block, size + 1)); }
void *zeroed(size_t size) { return or_die(calloc(1, size + 1)); }
void *copy_of(const void *data, size_t size) { return memcpy(zeroed(size), data, size); }

static size_t home(const Map *map, uint64_t key) {
    return (key * 0x9E3779B97F4A7C15 >> 32) & (map->capacity - 1);
}

static struct Pair *slot(const Map *map, uint64_t key) {
    size_t at = home(map, key);
    while (map->pairs[at].key && map->pairs[at].key != key) at = (at + 1) & (map->capacity - 1);
    return &map->pairs[at];
}

void *map_get(const Map *map, uint64_t key) { return map->count ? slot(map, key)->value : NULL; }

void map_set(Map *map, uint64_t key, void *value) {
    if (!key) return;
    if (2 * map->count >= map->capacity) {
        Map old = *map;
        map->capacity = MAX(16, 2 * old.capacity);
        map->pairs = zeroed(map->capacity * sizeof *map->pairs);
        for (size_t i = 0; i < old.capacity; i++)
            if (old.pairs[i].key) *slot(map, old.pairs[i].key) = old.pairs[i];
        free(old.pairs);
    }
    struct Pair *pair = slot(map, key);
    map->count += !pair->key;
    *pair = (struct Pair){key, value};
}

void *map_take(Map *map, uint64_t key) {
    struct Pair *hole = map->count ? slot(map, key) : NULL;
    if (!hole || !hole->key) return NULL;
    void *value = hole->value;
    size_t mask = map->capacity - 1;
    *hole = (struct Pair){0};
    map->count--;
    /* Those that were pushed past the hole must be found without it. */
    for (size_t at = (hole - map->pairs + 1) & mask; map->pairs[at].key; at = (at + 1) & mask) {
        struct Pair moved = map->pairs[at];
        map->pairs[at] = (struct Pair){0};
        *slot(map, moved.key) = moved;
    }
    return value;
}
