"""The live program, as the executor sees it."""

import queue
import struct
import threading
from collections.abc import Callable, Sequence

from zluda_trace.common.system.host import SYSTEM
from zluda_trace.common.system.processes import ProcessMemory
from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.serve.build import driver_stub_offsets
from zluda_trace.executor.serve.protocol import MOST_PAYLOAD, Channel, Facts, Message, Operation
from zluda_trace.executor.serve.sharing import FileSharing, SectionSharing
from zluda_trace.tracer.api.abi import FIRST_STACK
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.layout import Layout
from zluda_trace.tracer.format.arguments import Arguments


class Serving(threading.local):
    """What a thread of the worker knows of the thread of the program that it serves, if it serves one."""

    command: Callable[[int, int, int, bytes], Message] | None = None
    """Has that thread carry out a command, and serves the calls that it makes meanwhile."""
    scratch = 0
    in_driver = False


class LiveProgram:
    """The `Caller` of interface.py."""

    def __init__(self, pid: int, control: Channel, hello: Message) -> None:
        self.serving = Serving()
        self.shared = SectionSharing(self._prompt) if SYSTEM == "Windows" else FileSharing(pid, self._control)
        self.share, self.unshare = self.shared.share, self.shared.unshare
        self.idle_callback_threads: queue.SimpleQueue[Channel] = queue.SimpleQueue()
        self.pid, self._first_stub, self._recorded = pid, hello.b, bool(hello.c & Facts.RECORDED)
        self._control_channel, self._control_lock = control, threading.Lock()
        self._memory = ProcessMemory(pid)
        """Where the system denies access to it, the program copies for us."""

    def read(self, address: int, size: int) -> bytes:
        self.read_into(address, buffer := memoryview(bytearray(size)))
        return bytes(buffer)

    def read_into(self, address: int, buffer: memoryview) -> None:
        if not self._memory.read_into(address, buffer):
            for start in range(0, len(buffer), MOST_PAYLOAD):
                part = buffer[start : start + MOST_PAYLOAD]
                part[:] = self._control(Operation.READ, address + start, len(part)).payload

    def write(self, address: int, data: bytes | memoryview) -> None:
        if not self._memory.write(address, data):
            data = bytes(data)
            for start in range(0, len(data), MOST_PAYLOAD):
                self._control(Operation.WRITE, address + start, 0, data[start : start + MOST_PAYLOAD])

    def reserve(self, size: int, alignment: int) -> int:
        return self._prompt(Operation.RESERVE, alignment, size).a

    def claim(self, address: int, size: int) -> bool:
        return bool(self._prompt(Operation.CLAIM, address, size).a)

    def release(self, address: int, size: int) -> None:
        self._prompt(Operation.RELEASE, address, size)

    def call_back(self, function: int, *words: int) -> int:
        return self._invoke(function, [*words, *[0] * (FIRST_STACK - len(words))]).a

    def call_driver(self, name: str, arguments: Arguments) -> int | None:
        if not self._recorded or not self.serving.command or self.serving.in_driver:
            return None
        layout = Layout(Call.bind(name, arguments), trusted=True)
        if len(layout.image) > MOST_PAYLOAD // 2:
            raise Unsupported(f"the arguments of {name} are too large to be recorded")
        locations = layout.at(self.serving.scratch)
        done = self._invoke(self.driver_function(name), locations, bytes(layout.image))
        return layout.collect(done.payload, done.a, self._read_returned)

    def print(self, text: bytes, *, error: bool = False) -> None:
        for start in range(0, len(text), MOST_PAYLOAD):
            self._command(Operation.PRINT, 1 + error, 0, text[start : start + MOST_PAYLOAD])

    def driver_function(self, export: str) -> int:
        return self._first_stub + driver_stub_offsets()[export]

    def _read_returned(self, address: int, size: int) -> bytes:
        if size >= 0:
            return self.read(address, size)
        text = b""
        while b"\0" not in text:
            text += self.read(address + len(text), 256 - (address + len(text)) % 256)
        return text.partition(b"\0")[0]

    def _invoke(self, function: int, locations: Sequence[int], image: bytes = b"") -> Message:
        packed = struct.pack(f"<{len(locations)}Q", *(value % 2**64 for value in locations))
        return self._command(Operation.INVOKE, function, len(locations), packed + image)

    def _control(self, operation: int, a: int = 0, b: int = 0, payload: bytes = b"") -> Message:
        """For commands that never block. The thread that carries them out does nothing else."""
        with self._control_lock:
            return self._control_channel.command(operation, a, b, payload)

    def _prompt(self, operation: int, a: int = 0, b: int = 0, payload: bytes = b"") -> Message:
        """For such a command if any thread may carry it out. While a DLL is loading or a process is ending,
        Windows runs no thread of ours but the one being served.
        """
        return (self.serving.command or self._control)(operation, a, b, payload)

    def _command(self, operation: int, a: int, b: int, payload: bytes) -> Message:
        """For commands that may block: on the thread being served, or else on one that is free."""
        if self.serving.command:
            return self.serving.command(operation, a, b, payload)
        try:
            channel = self.idle_callback_threads.get_nowait()
        except queue.Empty:
            self._control(Operation.SPAWN)
            channel = self.idle_callback_threads.get()
        try:
            return channel.command(operation, a, b, payload)
        finally:
            self.idle_callback_threads.put(channel)
