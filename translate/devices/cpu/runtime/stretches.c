/* The global memory that a launch has touched, for the races between streams. */
#include "checker.h"

#include <stdlib.h>

static void close_stretch(Checker *checker, Stretch *stretch) {
    if (!stretch->size) return;
    if (checker->stretch_count == checker->stretch_room) {
        u64 room = 2 * checker->stretch_room + 64, bytes = room * sizeof(Stretch);
        Stretch *grown = afford(checker, bytes) ? realloc(checker->stretches, bytes) : NULL;
        if (!grown) return (void)(checker->checks->exhausted = true);
        checker->stretches = grown, checker->stretch_room = room;
    }
    checker->stretches[checker->stretch_count++] = *stretch;
    stretch->size = 0;
}

void add_to_stretches(Checker *checker, Stretch new) {
    Stretch *open = &checker->open[(new.site >> LINE_SHIFT) % OPEN_STRETCHES];
    if (open->size && open->address + open->size == new.address && open->site == new.site) {
        if (open->size == open->stride && new.thread == open->thread) open->stride = 0;
        if (open->stride
                ? new.stride == open->stride && (u64)(new.thread - open->thread) * open->stride == open->size
                : new.size == new.stride && new.thread == open->thread) {
            open->size += new.size;
            return;
        }
    }
    close_stretch(checker, open);
    *open = new;
}

/* At the end of each block, so that the stretches do not depend on which worker ran it. */
void close_stretches(Checker *checker) {
    for (u32 n = 0; checker->checks->with_stretches && n < OPEN_STRETCHES; n++)
        close_stretch(checker, &checker->open[n]);
}
