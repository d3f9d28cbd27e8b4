/* A growing array, and a map from numbers to pointers. Zeroed, each is empty. */
#pragma once
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#define VECTOR(Type) \
    struct { \
        Type *items; \
        size_t count, capacity; \
    }
#define EACH(item, vector) \
    for (__auto_type item = (vector).items; item < (vector).items + (vector).count; item++)
#define RESERVE(vector) \
    ((vector).count < (vector).capacity \
         ? 0 \
         : ((vector).capacity = (vector).capacity * 2 + 4, \
            (vector).items = resized((vector).items, (vector).capacity * sizeof *(vector).items)))
#define PUSH(vector, ...) (RESERVE(vector), (vector).items[(vector).count++] = (__VA_ARGS__))
#define INSERT(vector, at, value) \
    (RESERVE(vector), \
     memmove((vector).items + (at) + 1, (vector).items + (at), \
             ((vector).count++ - (at)) * sizeof *(vector).items), \
     (vector).items[at] = (value))
#define REMOVE(vector, at) \
    memmove((vector).items + (at), (vector).items + (at) + 1, \
            (--(vector).count - (at)) * sizeof *(vector).items)

typedef VECTOR(uint64_t) Words;

typedef struct {
    struct Pair {
        uint64_t key; /* never 0 */
        void *value;
    } *pairs;
    size_t count, capacity;
} Map;

void *map_get(const Map *map, uint64_t key);
void map_set(Map *map, uint64_t key, void *value);
void *map_take(Map *map, uint64_t key);

/* These end the program if there is no memory. */
void *resized(void *block, size_t size);
void *zeroed(size_t size);
void *copy_of(const void *data, size_t size);
