"""One process of the program, served: its calls are decoded, run by the executor, and answered."""

import itertools
import traceback
from contextlib import suppress
from functools import cache, partial

from zluda_trace.common.system.processes import mapped_files
from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.live import Executor, LiveThread
from zluda_trace.executor.runtime.registration import register_symbols
from zluda_trace.executor.serve.caller import LiveProgram
from zluda_trace.executor.serve.entry_points import ENTRY_POINT_CALLS, get_entry_point
from zluda_trace.executor.serve.protocol import (
    SPAN,
    SYMBOL,
    TOKEN_SHIFT,
    Channel,
    Facts,
    Kind,
    Message,
    Operation,
    Purpose,
)
from zluda_trace.executor.serve.ring.forms import form
from zluda_trace.executor.serve.ring.granting import Ring
from zluda_trace.tracer.api.abi import place
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import constant, find, library
from zluda_trace.tracer.api.libraries import library_of, status_in
from zluda_trace.tracer.api.model import RETURN, Function, Type
from zluda_trace.tracer.api.plan import plan
from zluda_trace.tracer.format.arguments import Arguments
from zluda_trace.translate.device import Device

PRIVATE_INTERFACE = (
    "this program asks for NVIDIA's private driver interface, which we do not serve. A CUDA runtime that "
    "was linked statically and then stripped does that: relink with `-cudart shared` or leave the symbols "
    "in, or record on an NVIDIA GPU and replay"
)
_WORK_AFTER_FORK = ("GetErrorName", "GetErrorString", "GetVersion", "GetProcAddress")
_MASK = 2**64 - 1


class Session:
    def __init__(self, device: Device, program: LiveProgram, hello: Message, capability: int | None) -> None:
        self.program = program
        self._ring = Ring()
        self.executor = Executor(device, program, capability, self._ring)
        self._forked_too_late = bool(hello.c & Facts.INITIALIZED)
        """As with NVIDIA's driver, the child of a process that has used CUDA cannot."""
        self._looked_up: set[str | None] = set()
        self._thread_numbers = itertools.count(1)
        self._place = cache(self.executor.process.place)

    def serve(self, channel: Channel) -> None:
        """Serve a new channel until its thread ends."""
        with suppress(ConnectionError):
            hello = channel.receive()
            if hello.a == Purpose.FOR_CALLBACKS:
                self.program.idle_callback_threads.put(channel)
                return
            if hello.a == Purpose.FOR_RING:
                self._ring.serve(channel.socket)
                return
            thread = next(self._thread_numbers)
            self.program.serving.scratch = hello.b
            self.program.serving.command = partial(self._command, channel, thread)
            try:
                self._command(channel, thread, Operation.ANSWER, 0, 0, b"")
            finally:
                channel.socket.close()
                self.executor.end_thread(thread)

    def _command(
        self, channel: Channel, thread: int, operation: int, a: int, b: int, payload: bytes
    ) -> Message:
        """Send this, and serve the thread's calls until it is done."""
        channel.send(operation, a, b, 0, payload)
        while (message := channel.receive()).operation != Operation.DONE:
            if message.operation == Operation.SYMBOLS:
                symbols, functions = SYMBOL.iter_unpack(message.payload), message.b == Kind.REGISTER_FUNCTION
                register_symbols(self.executor.thread(thread), message.a, symbols, functions=functions)
                channel.send(Operation.ANSWER)
                continue
            key_bytes, name_bytes = divmod(message.b, 1 << 32)
            function = _function(message.payload[:name_bytes], message.a)
            if message.operation == Operation.DESCRIBE:
                channel.send(Operation.ANSWER, payload=form(function) + plan(function))
                continue
            key_start = len(message.payload) - key_bytes
            call = Call(function, Arguments.decode(message.payload[name_bytes:key_start], function.slots))
            channel.send(
                Operation.ANSWER, *self._serve_call(thread, call, message, message.payload[key_start:])
            )
        return message.checked()

    def _serve_call(
        self, thread: int, call: Call, message: Message, key: bytes
    ) -> tuple[int, int, int, bytes]:
        """The fields of its answer."""
        function, calling = call.function, self.executor.thread(thread)
        contexts = calling.contexts.copy()
        with self._ring.serving() as log:
            status = status_in(function.library, message.a, self._run(thread, call, message.a))
        result, stores = self._answer(call, status, message.c)
        if key and not status and contexts == calling.contexts:
            self._ring.consider(key, calling, call, log, stores)
        invalid = _status(function.library, "invalid") if function.status else result
        if place(function).float_result:
            result, invalid = result & _MASK, result >> 64
        facts = Facts.INITIALIZED.value * calling.process.initialized
        facts |= Facts.ERROR_PENDING.value * bool(calling.last_error)
        return result, invalid, facts | _token(calling) << TOKEN_SHIFT, stores

    def _run(self, thread: int, call: Call, cuda: int) -> int:
        function, serving, warn = call.function, self.program.serving, self.executor.process.warn
        outer, serving.in_driver = serving.in_driver, serving.in_driver or function.library == "driver"
        try:
            if function.base in ENTRY_POINT_CALLS:
                self._looked_up.add(call["symbol"])
                return get_entry_point(call, cuda, self.program.driver_function)
            if function.base.endswith("GetExportTable"):
                if self._compiler_may_be_asking():
                    return _status(function.library, "unsupported")
                raise Unsupported(PRIVATE_INTERFACE)
            if self._forked_too_late and _needs_driver(function):
                return constant("CUDA_ERROR_NOT_INITIALIZED")
            return self.executor.serve(thread, call, cuda)
        except Unsupported as lack:
            warn(str(lack) if function.base in str(lack) else f"{function.name}: {lack}")
            return _status(function.library, "unsupported")
        except ConnectionError:
            raise
        except OSError:
            return _status(function.library, "invalid")
        except Exception:
            warn(f"{function.name} met a bug of ours; please report it with this:\n{traceback.format_exc()}")
            return _status(function.library, "broken")
        finally:
            serving.in_driver = outer

    def _compiler_may_be_asking(self) -> bool:
        """NVRTC asks for the private interface too, without `cuGetProcAddress`, and does well without it."""
        compilers = (path.name.startswith(("libnvrtc", "nvrtc")) for path in mapped_files(self.program.pid))
        return "cuGetExportTable" not in self._looked_up and any(compilers)

    def _answer(self, call: Call, status: int, first_location: int) -> tuple[int, bytes]:
        """What the stub returns, and the stores that give the program its out-values."""
        function, outputs = call.function, call.arguments.outputs
        result, stores = status & _MASK, []
        for name, data in outputs.items():
            slot = function.slot[name]
            if not slot.address or f"*{name}" in outputs:
                continue
            if slot.nested:
                data = (self._place(data + b"\0") if data else 0).to_bytes(8, "little")
            elif slot.shape == "string":
                room = call.size(slot) if slot.factors or slot.count > 1 else len(data) + 1
                data = (data[: room - 1] + b"\0")[:room]
            elif slot.shape == "array":
                data = data[: call.size(slot)]
            address = call.arguments.words[slot.address.index]
            stores.append((address + (slot.address.offset or 0) if address else 0, data))
        if returned := function.slot.get(RETURN):
            data = outputs.get(RETURN, b"")
            if returned.shape == "string":
                result = self._place((data or b"unknown") + b"\0")
            elif place(function).hidden_result:
                result = first_location
                stores.append((result, data.ljust(returned.type.size, b"\0")))
            else:
                result = int.from_bytes(data, "little")
        return result, b"".join(
            SPAN.pack(address, len(data)) + data for address, data in stores if address and data
        )


def _token(thread: LiveThread) -> int:
    """Different for each thread, and for each context that may be current in it."""
    context = thread.contexts[-1].number if thread.contexts else 0
    return thread.number << 28 | context


@cache
def _function(name: bytes, cuda: int) -> Function:
    """An export that no header declares is taken to have no parameters and to return a status."""
    export = name.decode()
    owner = library(library_of(export) or "driver")
    status = owner.status or Type("void", "void", 1)
    return find(export, cuda) or Function(owner.name, export, (cuda,), status, (), (), status=status)


@cache
def _status(owner: str, meaning: str) -> int:
    described = library(owner)
    assert described.status
    return described.status.members[getattr(described.identity, meaning)]


def _needs_driver(function: Function) -> bool:
    is_cuda = function.library in ("driver", "runtime") and function.status is not None
    return is_cuda and not function.base.endswith(_WORK_AFTER_FORK)
