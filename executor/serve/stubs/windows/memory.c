// The program's side of the memory that it shares with the worker, which executor/serve/sharing.py explains.
#include <errno.h>

#include "channel.h"
#include "connect.h"
#include "pages.h"

static int worker_pid;

bool begin_sharing(int socket, int worker) { return worker_pid = worker, true; }

int run_memory_command(const Message *command, uint64_t *result) {
    if (command->operation == RELEASE) return unmap_shared((void *)command->a, command->b), 0;
    if (command->operation != SHARE) return ENOSYS;
    int section = borrow_handle(worker_pid, *(const int *)command->payload);
    *result = section < 0 ? 0 : (uintptr_t)map_shared_aligned(section, command->b, command->a);
    close_handle(section);
    return *result ? 0 : ENOMEM;
}
