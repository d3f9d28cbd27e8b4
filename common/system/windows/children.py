"""A child puts itself in a job that only it holds open, so that all that it started ends with it."""

import os
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable
from multiprocessing import connection
from typing import Any, NoReturn, TypeAlias

assert sys.platform == "win32"

from zluda_trace.common.system.windows.exceptions import exception_name
from zluda_trace.common.system.windows.kernel32 import THIS_PROCESS, checked, kernel32
from zluda_trace.common.system.windows.processes import lend_handle

Link: TypeAlias = "connection.PipeConnection[Any, Any]"
MOST_AWAITED = 60
PYTHON: str = getattr(sys, "_base_executable", sys.executable)
"""A virtual environment's python.exe only starts this one, in another process."""
VARIABLES = {"__PYVENV_LAUNCHER__": sys.executable} if sys.executable != PYTHON else {}
_EXTENDED_LIMITS, _KILL_ON_JOB_CLOSE = 9, 0x2000
_NO_ERROR_DIALOGS = 0x8003

killer = exception_name
wait_for_end, kill = subprocess.Popen[bytes].wait, subprocess.Popen[bytes].kill


def start_options(link: Link) -> dict[str, Any]:
    os.set_handle_inheritable(link.fileno(), True)
    inherited = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [link.fileno()]})
    return {"startupinfo": inherited, "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}


def send_handle(link: Link, handle: int, pid: int) -> None:
    """That of `multiprocessing` gives a copy that cannot be read."""
    link.send(lend_handle(handle, pid))


def receive_handle(link: Link) -> int:
    return int(link.recv())


def poller(link: Link) -> Callable[[float], bool]:
    """A closed pipe counts as ready, where `link.poll` would raise."""
    return lambda timeout: bool(connection.wait([link], timeout))


def prepare_child(link: Link) -> None:
    os.set_handle_inheritable(link.fileno(), False)
    kernel32.SetErrorMode(_NO_ERROR_DIALOGS)
    job = checked(kernel32.CreateJobObjectW(None, None), "create a job")
    limits = struct.pack("16xI124x", _KILL_ON_JOB_CLOSE)
    checked(kernel32.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, len(limits)), "set up a job")
    checked(kernel32.AssignProcessToJobObject(job, THIS_PROCESS), "join a job")
    with tempfile.TemporaryFile() as output:  # for `Console`, before any driver is loaded
        os.dup2(output.fileno(), 1)


def leave() -> NoReturn:
    """`os._exit` would call each DLL's exit code."""
    while True:
        kernel32.TerminateProcess(THIS_PROCESS, 0)


kill_self = leave
