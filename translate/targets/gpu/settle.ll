; One round of a block's barriers, for schedule.py. One thread runs this while the others wait.
;
; In %control, as 32-bit words:
;   2 * warp       its state (bits 0-3), the barrier (4-7) and the threads that it waits for (8-), 0 for all
;   2 * warp + 1   its votes; when it is released, those of all warps
;   64 + barrier   the threads that have arrived, 32 for each warp
;   80 + barrier   their votes
;   96             the verdict: 0 go on, 1 all warps have exited, 2 all that are left wait for ever
; States: 0 running, 1 done, 2 has just arrived and goes on, 3 has just arrived and waits, 4 waiting.

define internal i32 @count_warps(ptr addrspace(3) %control, i32 %warps, i32 %state) nounwind {
entry:
  br label %loop
loop:
  %warp = phi i32 [0, %entry], [%next, %loop]
  %count = phi i32 [0, %entry], [%more, %loop]
  %index = shl i32 %warp, 1
  %at = getelementptr i32, ptr addrspace(3) %control, i32 %index
  %word = load i32, ptr addrspace(3) %at
  %its = and i32 %word, 15
  %same = icmp eq i32 %its, %state
  %one = zext i1 %same to i32
  %more = add i32 %count, %one
  %next = add i32 %warp, 1
  %again = icmp ult i32 %next, %warps
  br i1 %again, label %loop, label %done
done:
  ret i32 %more
}

define internal void @release_warps(ptr addrspace(3) %control, i32 %warps, i32 %barrier, i32 %votes) nounwind {
entry:
  %shifted = shl i32 %barrier, 4
  %waiting = or i32 %shifted, 4
  br label %loop
loop:
  %warp = phi i32 [0, %entry], [%next, %onward]
  %index = shl i32 %warp, 1
  %at = getelementptr i32, ptr addrspace(3) %control, i32 %index
  %word = load i32, ptr addrspace(3) %at
  %its = and i32 %word, 255
  %here = icmp eq i32 %its, %waiting
  br i1 %here, label %release, label %onward
release:
  store i32 0, ptr addrspace(3) %at
  %result = getelementptr i32, ptr addrspace(3) %at, i32 1
  store i32 %votes, ptr addrspace(3) %result
  br label %onward
onward:
  %next = add i32 %warp, 1
  %again = icmp ult i32 %next, %warps
  br i1 %again, label %loop, label %done
done:
  ret void
}

define internal void @settle(ptr addrspace(3) %control, i32 %warps) nounwind {
entry:
  %exited = call i32 @count_warps(ptr addrspace(3) %control, i32 %warps, i32 1)
  %alive = sub i32 %warps, %exited
  %everybody = shl i32 %alive, 5
  br label %loop
loop:
  %warp = phi i32 [0, %entry], [%next, %onward]
  %index = shl i32 %warp, 1
  %at = getelementptr i32, ptr addrspace(3) %control, i32 %index
  %word = load i32, ptr addrspace(3) %at
  %state = and i32 %word, 15
  %upper = lshr i32 %word, 4
  %barrier = and i32 %upper, 15
  %of_barrier = getelementptr i32, ptr addrspace(3) %control, i32 %barrier
  %arrived_at = getelementptr i32, ptr addrspace(3) %of_barrier, i32 64
  %tally_at = getelementptr i32, ptr addrspace(3) %of_barrier, i32 80
  %arrived = load i32, ptr addrspace(3) %arrived_at
  %tally = load i32, ptr addrspace(3) %tally_at
  %at_barrier = icmp ugt i32 %state, 1
  br i1 %at_barrier, label %which, label %onward
which:
  %counted = icmp eq i32 %state, 4
  br i1 %counted, label %check, label %arrive
arrive:
  %votes_at = getelementptr i32, ptr addrspace(3) %at, i32 1
  %votes = load i32, ptr addrspace(3) %votes_at
  %more_threads = add i32 %arrived, 32
  %more_votes = add i32 %tally, %votes
  %waits = icmp eq i32 %state, 3
  %waiting = add i32 %word, 1
  %new_word = select i1 %waits, i32 %waiting, i32 0
  store i32 %new_word, ptr addrspace(3) %at
  store i32 %more_threads, ptr addrspace(3) %arrived_at
  store i32 %more_votes, ptr addrspace(3) %tally_at
  br label %check
check:
  %threads = phi i32 [%arrived, %which], [%more_threads, %arrive]
  %total = phi i32 [%tally, %which], [%more_votes, %arrive]
  %asked = lshr i32 %word, 8
  %for_all = icmp eq i32 %asked, 0
  %needed = select i1 %for_all, i32 %everybody, i32 %asked
  %complete = icmp uge i32 %threads, %needed
  br i1 %complete, label %release, label %onward
release:
  call void @release_warps(ptr addrspace(3) %control, i32 %warps, i32 %barrier, i32 %total)
  store i32 0, ptr addrspace(3) %arrived_at
  store i32 0, ptr addrspace(3) %tally_at
  br label %onward
onward:
  %next = add i32 %warp, 1
  %again = icmp ult i32 %next, %warps
  br i1 %again, label %loop, label %judge
judge:
  %running = call i32 @count_warps(ptr addrspace(3) %control, i32 %warps, i32 0)
  %finished = icmp eq i32 %alive, 0
  %stuck = icmp eq i32 %running, 0
  %unfinished = select i1 %stuck, i32 2, i32 0
  %verdict = select i1 %finished, i32 1, i32 %unfinished
  %verdict_at = getelementptr i32, ptr addrspace(3) %control, i32 96
  store i32 %verdict, ptr addrspace(3) %verdict_at
  ret void
}
