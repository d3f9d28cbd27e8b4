// Each program here prints what CUDA answers, one line a question. A .txt beside it is its output on an H100 or H200.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ASK(...) printf("%s -> %d\n", #__VA_ARGS__, (int)(__VA_ARGS__))
#define SHOW(...) printf("%s = %lld\n", #__VA_ARGS__, (long long)(__VA_ARGS__))
#define TEXT(...) printf("%s = %s\n", #__VA_ARGS__, (__VA_ARGS__))
#define MUST(...)                                                          \
    do {                                                                   \
        int status_ = (int)(__VA_ARGS__);                                  \
        if (status_) printf("FAILED: %s -> %d\n", #__VA_ARGS__, status_);  \
    } while (0)

static inline void line_buffered(void) { setvbuf(stdout, NULL, _IOLBF, 0); }

static inline unsigned digest(const void *data, size_t size) {
    unsigned hash = 2166136261u;
    for (size_t i = 0; i < size; i++) hash = (hash ^ ((const unsigned char *)data)[i]) * 16777619u;
    return hash;
}
