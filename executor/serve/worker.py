"""The process that runs one program process's CUDA calls: `python -m` this.

Its arguments are a descriptor, a back end, and a compute capability or 0 to suit the program's code.
It opens its device and reports on the descriptor, is handed a connection from the program there, and ends
when that closes. It needs nothing more from whoever started it.
"""

import json
import os
import resource
import select
import socket
import sys
import threading
from contextlib import suppress

from zluda_trace.common.ptx.errors import TranslateError
from zluda_trace.executor.serve.caller import LiveProgram
from zluda_trace.executor.serve.protocol import HEADER, Channel, Operation
from zluda_trace.executor.serve.session import Session
from zluda_trace.tracer.launcher.program import listen, peer
from zluda_trace.translate.device import Device
from zluda_trace.translate.devices import DeviceChoice, open_device


def main(descriptor: str, backend: str, capability: str) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with socket.socket(fileno=int(descriptor)) as starter:
        try:
            device = open_device(DeviceChoice(backend))
        except TranslateError as error:
            starter.sendall(json.dumps({"error": str(error)}).encode())
            return
        starter.sendall(json.dumps({"backend": device.info.backend, "name": device.info.name}).encode())
        _, handed, _, _ = socket.recv_fds(starter, 1, 1)
    if handed:
        _serve(device, Channel(socket.socket(fileno=handed[0])), int(capability) or None)


def _serve(device: Device, control: Channel, capability: int | None) -> None:
    pid, hello = peer(control.socket), control.receive()
    assert pid is not None
    program = LiveProgram(pid, control, hello)
    session = Session(device, program, hello, capability)
    listener, name = listen("worker")
    welcome = HEADER.pack(Operation.ANSWER, len(name), os.getpid(), 0, 0) + name.encode()
    socket.send_fds(control.socket, [welcome], [program.shared.file])
    control.receive()
    events = select.poll()
    events.register(control.socket, select.POLLRDHUP)
    events.register(listener, select.POLLIN)
    while control.socket.fileno() not in dict(events.poll()):
        connection, _ = listener.accept()
        if peer(connection) == pid:
            threading.Thread(target=session.attend, args=(Channel(connection),), daemon=True).start()
        else:
            connection.close()


def _report_unless_the_program_has_gone(failure: threading.ExceptHookArgs) -> None:
    """A program may end at any moment, also while a stream's thread is talking to it."""
    if not isinstance(failure.exc_value, ConnectionError | ProcessLookupError):
        threading.__excepthook__(failure)


if __name__ == "__main__":
    threading.excepthook = _report_unless_the_program_has_gone
    with suppress(ConnectionError):
        main(*sys.argv[1:])
    os._exit(0)  # kernels may still be running, and nobody waits for them
