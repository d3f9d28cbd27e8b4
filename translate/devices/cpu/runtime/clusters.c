/* Clusters. The blocks of one are resident on one worker together, and stay until the last has finished.
 *
 * A shared address in another block has that block's rank, plus one, in its top byte.
 */
#include "runtime.h"

u32 cluster_size(const Launch *launch) { return launch->cluster[0] * launch->cluster[1] * launch->cluster[2]; }

u8 *shared_of(Warp *warp, u32 rank) {
    Block *block = warp->block;
    return rank < cluster_size(block->worker->launch) ? block->leader->members[rank]->warps[0].shared : NULL;
}

bool cluster_finished(const Block *block) {
    for (u32 rank = cluster_size(block->worker->launch); rank--;)
        if (block->leader->members[rank]->unfinished) return false;
    return true;
}

/* The barrier's phase ends when every thread that has not exited has arrived. */
static bool try_release(Block *leader) {
    u32 size = cluster_size(leader->worker->launch);
    for (u32 rank = size; rank--;) {
        Block *block = leader->members[rank];
        EACH_LANE(n, block->live_warps)
            if (block->warps[n].live & ~block->warps[n].at_cluster_barrier) return false;
    }
    for (u32 rank = size; rank--;)
        for (u32 n = 0; n < leader->warp_count; n++) leader->members[rank]->warps[n].at_cluster_barrier = 0;
    leader->worker->progressed = true;
    if (leader->checked) pass_cluster_barrier(leader);
    return true;
}

EXPORT void warp_arrive(Warp *warp, u32 line, u32 mask) { warp->at_cluster_barrier |= mask; }

EXPORT void warp_wait(Warp *warp, u32 line, u32 mask) {
    while (warp->at_cluster_barrier & mask && !try_release(warp->block->leader)) warp_yield(warp, line, mask);
}
