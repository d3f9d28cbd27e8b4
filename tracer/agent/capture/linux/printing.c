/* Device printf. The driver writes the text to `stdout` in whichever thread synchronises, so while a kernel
 * that may print is watched, `stdout` is a stream of ours. We synchronise sooner than the program would, so
 * the text is held back until the program's own next launch or wait, when it would have appeared.
 */
#include <pthread.h>
#include <stdio.h>

#include "../internal.h"

static FILE *ours, *real;
static VECTOR(char) text;
static size_t announced; /* how much of the text the recorder has */
static pthread_mutex_t holding = PTHREAD_MUTEX_INITIALIZER;

static ssize_t write_redirected(void *cookie, const char *data, size_t size) {
    (void)cookie;
    if (!thread.depth) return fwrite(data, 1, size, real); /* the program's own words */
    pthread_mutex_lock(&holding);
    for (size_t i = 0; i < size; i++) PUSH(text, data[i]);
    pthread_mutex_unlock(&holding);
    return size;
}

bool redirect_stdout(void) {
    if (!ours) {
        if (!(ours = fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_redirected}))) return false;
        setvbuf(ours, NULL, _IONBF, 0);
        atexit(release_printed);
    }
    if (stdout != ours) real = stdout, stdout = ours;
    return true;
}

void send_printed(void) {
    if (stdout == ours) stdout = real;
    pthread_mutex_lock(&holding);
    emit(EVENT_PRINTED, NULL, 0, text.items + announced, text.count - announced);
    announced = text.count;
    pthread_mutex_unlock(&holding);
}

void release_printed(void) {
    if (!__atomic_load_n(&announced, __ATOMIC_RELAXED)) return;
    pthread_mutex_lock(&holding);
    fwrite(text.items, 1, announced, real);
    fflush(real);
    memmove(text.items, text.items + announced, text.count -= announced);
    announced = 0;
    pthread_mutex_unlock(&holding);
}
