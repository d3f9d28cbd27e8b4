"""The process that runs one program process's CUDA calls.

It opens its device and reports to whoever started it, is handed a connection from the program, and ends when
that closes.
"""

import gc
import os
import threading

from zluda_trace.common.errors import UserError
from zluda_trace.common.ptx.errors import TranslateError
from zluda_trace.common.system.children import Link, receive_handle
from zluda_trace.common.system.files import raise_open_file_limit
from zluda_trace.common.system.sockets import Connection, Listener, connection_of, wait_for_hangup
from zluda_trace.executor.serve.caller import LiveProgram
from zluda_trace.executor.serve.progress import CompileProgress, can_show_progress
from zluda_trace.executor.serve.protocol import Channel, Operation
from zluda_trace.executor.serve.session import Session
from zluda_trace.translate.cache import KernelCache
from zluda_trace.translate.devices import DeviceChoice, open_device


def main(link: Link, choice: DeviceChoice, capability: int | None) -> None:
    threading.excepthook = _report_unless_the_program_has_gone
    raise_open_file_limit()
    # A kernel's syntax tree has cycles. By default, millions of objects would be made before it is freed.
    gc.set_threshold(gc.get_threshold()[0], 2, 2)
    if can_show_progress():
        KernelCache.watch = CompileProgress().compiling
    with link:
        try:
            device = open_device(choice)
        except TranslateError as error:
            link.send(UserError(str(error)))
            return
        link.send(device.info)
        pid, control = link.recv(), Channel(connection_of(receive_handle(link)))
    hello = control.receive()
    program = LiveProgram(pid, control, hello)
    session = Session(device, program, hello, capability)

    def serve_thread(connection: Connection, caller: int) -> None:
        if caller == pid:
            session.serve(Channel(connection))
        else:
            connection.close()

    listener = Listener("worker")
    control.send(Operation.ANSWER, os.getpid(), payload=listener.name.encode())
    program.shared.begin(control.socket)
    with listener.serving(serve_thread, grace=0):
        wait_for_hangup(control.socket)


def _report_unless_the_program_has_gone(failure: threading.ExceptHookArgs) -> None:
    """A program may end at any moment, also while a stream's thread is talking to it."""
    if not isinstance(failure.exc_value, ConnectionError | ProcessLookupError):
        threading.__excepthook__(failure)
