/* The calls that wait for work, and those that make a stream wait for the host. */
#include "internal.h"

static void synchronize(Call *call) {
    proceed(call);
    finish_group(false);
    release_printed();
}

static void poll(Call *call) {
    if (!proceed(call)) finish_group(false);
}

static void enqueue_host_work(Call *call) {
    expect_host_work();
    proceed(call);
}

const Handler stream_handlers[] = {
    {"cuCtxSynchronize*", synchronize},
    {"cuStreamSynchronize", synchronize},
    {"cuEventSynchronize", synchronize},
    {"cuStreamQuery", poll},
    {"cuEventQuery", poll},
    {"cuLaunchHostFunc*", enqueue_host_work},
    {"cuStreamAddCallback", enqueue_host_work},
    {"cuStreamWaitValue*", enqueue_host_work},
    {0},
};
