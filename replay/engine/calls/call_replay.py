"""Making one process's recorded calls again, to see whether they come out as they did."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import select

from zluda_trace.common.worker import tell
from zluda_trace.executor.interface import Answer, LibraryWork, Replayer, Unresolved, Unsupported
from zluda_trace.executor.replayed import Replay
from zluda_trace.replay.engine.messages import Attempt
from zluda_trace.replay.engine.options import Options
from zluda_trace.tracer.api.display import status_name
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.layers import was_served
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table

STICKY_ERRORS = frozenset({700, 702, 710, 714, 715, 716, 717, 718, 719})
"""After a kernel's fault, every call returns its error. The fault is the kernel's to answer for."""
_ONLY_PARENTS = frozenset({"runtime", "nvml", "nvtx", "nvrtc", "nvjitlink", "nccl"})


class _Open(NamedTuple):
    """A call whose descendants are still to come."""

    id: int
    depth: int
    kind: str
    """`driver`, `translated` (a library call that is replayed as one), or `other`."""


class CallReplay:
    def __init__(
        self,
        trace: Trace,
        process: int,
        replayer: Replayer | None = None,
        options: Options | None = None,
        *,
        reported: int = 0,
        fatal: Collection[int] = (),
        risky: bool = False,
    ) -> None:
        """Calls up to `reported` are made only for their effect, and the `fatal` ones not at all.

        `risky` says that calls go to a driver, which may not survive them.
        """
        self.work: dict[int, LibraryWork] = {}
        """By call: library calls that have been reached, and not yet run."""
        self.refusals: dict[int, str] = {}
        """By call: why a library call that has been reached is not translated."""
        self.position = 0
        self._trace = trace
        self._replayer = replayer = replayer or Replay(was_served(trace.meta))
        self._options = options or Options()
        self._reported, self._fatal, self._risky = reported, fatal, risky
        self._stacks: dict[int, list[_Open]] = {}
        threads, calls = table(r.Thread).c, table(r.Call).c
        wanted = [
            function.id for function in trace.functions.values() if function.library not in _ONLY_PARENTS
        ]
        ours = calls.thread.in_(select(threads.id).where(threads.process == process))
        self._ignored = {
            id
            for id in wanted
            if trace.functions[id].library == "driver" and replayer.ignores(trace.functions[id].name)
        }
        self._calls: Iterator[r.Call] = trace.scan(r.Call, ours, calls.function.in_(wanted))
        self._next = next(self._calls, None)

    def until(self, last: int | None) -> None:
        while self._next is not None and (last is None or self._next.id <= last):
            call, self._next = self._next, next(self._calls, None)
            self._make(call)
            self.position = call.id

    def expect(self, steps: Sequence[r.Step]) -> None:
        """The operation of these steps is about to be run."""

    def give_up(self, call: int, reason: str) -> None:
        """This library call's work cannot be run after all."""
        self.refusals[call] = reason

    def finish(self) -> None:
        """No operation is left to run."""
        self.until(self._options.last_call)

    def _make(self, call: r.Call) -> None:
        function = self._trace.function_of(call)
        around = self._enclosing(call)
        if call.function in self._ignored:
            around.append(_Open(call.id, call.depth, "driver"))
            return
        kinds = {entry.kind for entry in around}
        is_driver = function.library == "driver"
        wanted = is_driver or (
            "translated" not in kinds and self._replayer.handles(function.library, function.name)
        )
        answer = None
        if wanted and "driver" not in kinds and call.status is not None and call.id not in self._fatal:
            # Under a translated call, the driver is only kept informed: nobody there needs its answers.
            answer = self._ask(call, function.name, call.status, is_driver, quiet="translated" in kinds)
        elif not (is_driver or wanted or kinds & {"driver", "translated"}):
            self._pass_over(call)
        if answer and answer.work and not call.status:
            self.work[call.id] = answer.work
        around.append(
            _Open(call.id, call.depth, "driver" if is_driver else "translated" if answer else "other")
        )

    def _pass_over(self, call: r.Call) -> None:
        """This call of the program's to a library is not made."""

    def _enclosing(self, call: r.Call) -> list[_Open]:
        """The calls that are open around this one, outermost first."""
        stack = self._stacks.setdefault(call.thread, [])
        parent = call.parent
        while stack and stack[-1].id != parent:
            if parent is not None and stack[-1].id < parent < call.id and stack[-1].depth < call.depth:
                # The parent is a call that we pass over. Its own parent may be one that we know.
                above = self._trace.get(r.Call, parent).parent
                parent = above if above is None or above < parent else None
            else:
                stack.pop()
        return stack

    def _ask(self, call: r.Call, name: str, status: int, is_driver: bool, quiet: bool) -> Answer | None:
        quiet |= not self._is_due(call) or status in STICKY_ERRORS
        quiet |= is_driver and "excerpt" in self._trace.meta  # The calls that it leaned on are gone.
        row = self._row(call)
        if self._risky:
            tell(Attempt((row,), self._options.timeout))
        try:
            answer = self._replayer.replay(call.thread, name, self._trace.arguments_of(call), status)
        except Unresolved as error:
            self.refusals[call.id] = str(error)
            return None
        except Unsupported as error:
            self.refusals[call.id] = str(error)
            if is_driver and not quiet and not status:
                tell(row._replace(reason=str(error), unsupported=True))
            return None
        finally:
            if is_driver:
                self.refusals.pop(call.id, None)
        if not quiet:
            self._compare(row, answer)
        return answer

    def _is_due(self, call: r.Call) -> bool:
        """Whether it is for this worker to report."""
        return call.id > self._reported and self._options.covers(call.id)

    def _row(self, call: r.Call) -> r.Divergence:
        return r.Divergence(call.id, self._trace.function_of(call).name, call.status, None, "")

    def _compare(self, row: r.Divergence, answer: Answer) -> None:
        if answer.status != row.recorded or answer.mismatch:
            ours, recorded = (status_name(row.name, status or 0) for status in (answer.status, row.recorded))
            tell(
                row._replace(
                    replayed=answer.status, reason=answer.mismatch or f"returned {ours}, recorded {recorded}"
                )
            )
