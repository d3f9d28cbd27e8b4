"""Recording a program from start to end.

One thread does all the storing: it answers questions, empties rings, and commits several times a second.
If it fails, the socket is closed, which tells each agent to stop recording, and the program runs on.
"""

import os
import struct
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import lru_cache
from pathlib import Path

from zluda_trace.common.system.memory import create_memory_file, map_shared
from zluda_trace.common.system.signals import noticing_signals, signal_name
from zluda_trace.common.system.sockets import (
    Connection,
    Listener,
    close_handle,
    receive_exactly,
    send_handles,
)
from zluda_trace.tracer import agent
from zluda_trace.tracer.api.abi import ABI
from zluda_trace.tracer.format.writer import TraceWriter
from zluda_trace.tracer.launcher.launch import launch
from zluda_trace.tracer.launcher.program import Injection, LaunchError, Program, check_runnable
from zluda_trace.tracer.recorder import ring
from zluda_trace.tracer.recorder.descendants import LOST, Descendants
from zluda_trace.tracer.recorder.hooking import find_functions
from zluda_trace.tracer.recorder.options import ALWAYS, Capture, Examine, Options, Window
from zluda_trace.tracer.recorder.output import trace_file
from zluda_trace.tracer.recorder.progress import Progress
from zluda_trace.tracer.recorder.protocol import HEADER, LEVEL, LIMIT, QUESTIONS, SCOPE, SESSION, Answer
from zluda_trace.tracer.recorder.recording import Recording
from zluda_trace.tracer.recorder.summary import UNTRACEABLE, Summary, closing_notes

COMMIT_SECONDS = 0.2
_POLL_SECONDS = 0.004
_QUESTION_SECONDS = 30


def record(
    command: Sequence[str],
    path: Path,
    options: Options,
    *,
    force: bool = False,
    serving: Sequence[Injection] = (),
    tell: Callable[[str], None] = lambda _: None,
    show: Callable[[Progress], None] = lambda _: None,
) -> Summary:
    """Run `command` and write its trace. `tell` gets what the user should know at once.

    `show` is called several times a second.
    """
    Window.parse(options.window)
    check_runnable(command[0])
    replaces = path.is_file()
    with trace_file(path, command, force=force, tell=tell) as file:
        summary = _record(command, file, options, serving, tell, show)
        if replaces and not summary.started:
            raise LaunchError(
                f"{UNTRACEABLE}. It ended with status {summary.exit_status}, and {path} is as it was"
            )
    return summary


def _record(
    command: Sequence[str],
    path: Path,
    options: Options,
    serving: Sequence[Injection],
    tell: Callable[[str], None],
    show: Callable[[Progress], None],
) -> Summary:
    library = agent.build_agent()
    ring.load_drain()  # so that a failure to build it comes before the program starts
    settings = {"budget": options.budget, "kernel": options.kernel, "window": options.window}
    settings |= {"last": options.last} if options.last else {}
    with ExitStack() as cleanup:
        listener = cleanup.enter_context(closing(Listener("recorder")))
        writer = TraceWriter(
            path,
            command=list(command),
            abi=ABI,
            capture=str(options.capture),
            examined="reachable" if options.examine == Examine.REACHABLE else "all",
            native=options.backend is None,
            backend=options.backend or "cuda",
            **settings,
        )
        cleanup.enter_context(writer)
        try:
            recording = Recording(writer, options)
            server = _Server(listener, recording, Window.parse(options.window))
            cleanup.callback(server.close)
            nvtx = os.environ.get("NVTX_INJECTION64_PATH") or str(library)
            environment = {"ZLUDA_TRACE_RECORDER": listener.name, "NVTX_INJECTION64_PATH": nvtx}
            injections = [*serving, Injection(environment, agent.script(), _has_cuda, [library])]
            program = cleanup.enter_context(launch(command, injections))
            signals = cleanup.enter_context(noticing_signals())
        except BaseException:
            writer.discard()
            raise
        try:
            server.serve(program, signals, tell, show)
        except LaunchError:
            writer.discard()
            raise
        except Exception as error:
            listener.close()
            tell(f"recording has stopped, and the program runs on: {error}")
            program.wait()
            raise
        for sentence in program.problems:
            recording.note_gap(sentence)
        for sentence in closing_notes(recording, program):
            recording.note(sentence)
        status = program.wait()
        if recording.flight:
            recording.flight.write_at_exit(status)
        writer.set_meta(exit_status=status, signal=program.signal)
        recording.commit()
        recording.stacks.add_lines()
        writer.close(complete=True)
    return Summary(program.gated, status, server.progress(), list(recording.notes))


@lru_cache(1024)
def _has_cuda(path: Path) -> bool:
    return bool(find_functions(path).functions)


class _Server:
    def __init__(self, listener: Listener, recording: Recording, window: Window) -> None:
        self._listener = listener
        self._recording = recording
        self._window = window
        options = recording.options
        self._session = create_memory_file("zluda-trace-session", 8 * SESSION["size"])
        settings = {
            "level": LEVEL[options.capture],
            "scope": SCOPE[options.examine],
            "native": options.backend is None,
            "by_kernel": options.kernel is not None,
            "last": options.last is not None,
            "scratch": options.scratch,
            "first_launch": window.first,
            "last_launch": window.last,
            "timeout": int(min(options.overlap_timeout, 1e9) * 1e9),
            "epoch": time.perf_counter_ns(),
            "budget": ALWAYS if options.last else min(options.budget, ALWAYS),
        }
        self._words = map_shared(self._session, 8 * SESSION["size"]).cast("q")
        for name, value in settings.items():
            self._words[SESSION[name]] = value

    def progress(self) -> Progress:
        recording, flight = self._recording, self._recording.flight
        running = [process.steps for process in recording.processes.values()]
        size = 0
        with suppress(OSError):
            size = recording.writer.path.stat().st_size
        return Progress(
            (time.perf_counter_ns() - self._words[SESSION["epoch"]]) / 1e9,
            recording.calls,
            recording.launches + sum(steps.launches for steps in running),
            recording.captured + sum(steps.captured for steps in running),
            size,
            self._words[SESSION["budget"]] <= 0 and recording.options.capture == Capture.FULL,
            flight.store.size if flight else 0,
            list(flight.occasions) if flight else [],
        )

    def close(self) -> None:
        close_handle(self._session)

    def serve(
        self,
        program: Program,
        signals: list[int],
        tell: Callable[[str], None],
        show: Callable[[Progress], None],
    ) -> None:
        """Until the program has ended, and so have its descendants that use CUDA."""
        recording, committed, ended, busy = self._recording, time.monotonic(), 0.0, False
        descendants, told = Descendants(program.pid), 0
        while True:
            if accepted := self._listener.accept(0 if busy else _POLL_SECONDS):
                self._answer(*accepted)
                if time.monotonic() - committed < COMMIT_SECONDS / 2:
                    continue  # questions come in bursts, and the program is waiting
            for process in recording.processes.values():
                recording.drain(process)
            busy = any(process.ring.is_busy for process in recording.processes.values())
            over = program.poll() is not None
            if not over and time.monotonic() - committed < COMMIT_SECONDS:
                continue
            self._write_for(signals)
            for process in list(recording.processes.values()):
                if not process.is_alive() or program.interrupted:
                    if process.ring.backlog > LIMIT["ring"]:
                        tell(f"process {process.pid} has ended; storing the rest of its calls")
                    recording.end_process(process)
            done = over and not recording.processes
            for name, has_agent in descendants.with_driver():
                if not has_agent:
                    recording.note_gap(f"{name} has the CUDA driver and was not traced: {LOST}")
                elif done:
                    recording.note_gap(f"{name} had the driver loaded, and ran on after the recording ended")
            recording.commit()
            committed = time.monotonic()
            if done:
                return
            show(progress := self.progress())
            for occasion in progress.occasions[told:]:
                tell(f"{occasion.sentence}. The trace has the launches up to there, and recording goes on")
            told = len(progress.occasions)
            if over and committed - (ended := ended or committed) > 1:
                ended = float("inf")
                pids = ", ".join(map(str, recording.processes))
                tell(f"the program has ended; waiting for what it started (process {pids}). Ctrl-C stops")

    def _write_for(self, signals: list[int]) -> None:
        """The flight recorder writes for the first signal of each kind."""
        recording, flight = self._recording, self._recording.flight
        while signals:
            name = signal_name(signals.pop(0)) or ""
            if flight and not any((each.cause, each.name) == ("signal", name) for each in flight.occasions):
                for process in recording.processes.values():
                    recording.catch_up(process)
                flight.write_for("signal", name)

    def _answer(self, channel: Connection, pid: int) -> None:
        with channel, suppress(ConnectionError, TimeoutError):  # the process may be killed at any moment
            channel.settimeout(_QUESTION_SECONDS)
            size, kind, count = HEADER.unpack(receive_exactly(channel, HEADER.size))
            words = struct.unpack(f"<{count}Q", receive_exactly(channel, 8 * count))
            data = receive_exactly(channel, size - HEADER.size - 8 * count)
            if QUESTIONS[kind] == "hello":
                handles = self._recording.add_process(pid).ring.handles
                try:
                    channel.sendall(Answer(data=self._window.range.encode()).pack())
                    send_handles(channel, [self._session, *handles])
                finally:
                    for handle in handles:
                        close_handle(handle)
            elif QUESTIONS[kind] == "plan" or pid in self._recording.processes:
                channel.sendall(getattr(self._recording, f"ask_{QUESTIONS[kind]}")(pid, data, *words).pack())
