"""Only common/system speaks to the operating system in a way that differs between systems."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

from zluda_trace.common import system

SYSTEM = Path(system.__file__).parent
PACKAGES = ("common", "tracer", "translate", "executor", "replay", "tui")
NAMES = re.compile(
    r"(fcntl|grp|pty|pwd|resource|select|selectors|signal|termios|multiprocessing\.reduction)(\..*)?"
    r"|os\.(RTLD_|exec|fork|get(e?[ug]id|pgrp|ppid)|kill|memfd|pidfd|posix_|pread|pwrite|sched_|set[ps]|wait).*"
    r"|os\.(cpu_count|name|sysconf|uname)|sys\.platform|platform\.system|ctypes\.(RTLD_.*|get_errno)"
    r"|mmap\.(MAP|PROT|MADV)_.*|socket\.(AF_UNIX|SO_PEERCRED|send_fds|recv_fds|socketpair)"
)
STRINGS = re.compile(r"/(proc|sys|dev)/(?!null).*|/proc|LD_[A-Z_]+")


def uses(source):
    nodes = list(ast.walk(ast.parse(source)))
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    names = set(modules)
    for node in nodes:
        match node:
            case ast.ImportFrom(module, aliases):
                names |= {f"{module}.{alias.name}" for alias in aliases}
            case ast.Attribute(ast.Name(module), name) if module in modules:
                names.add(f"{module}.{name}")
            case ast.Constant(str(text)) if STRINGS.fullmatch(text):
                yield text
            case ast.Call(ast.Attribute(attr="CDLL") | ast.Name("CDLL"), [ast.Constant(None), *_]):
                yield "the C library"
    yield from filter(NAMES.fullmatch, names)


@pytest.mark.parametrize(
    "source",
    [
        "import fcntl",
        "from signal import SIGHUP",
        "import os; os.sched_getaffinity(0)",
        "from os import pread",
        "open(f'/proc/{pid}/maps')",
        "ctypes.CDLL(None)",
    ],
)
def test_a_use_is_found(source):
    assert list(uses(source))


def test_no_other_folder_depends_on_the_system():
    files = [file for package in PACKAGES for file in (SYSTEM.parents[1] / package).rglob("*.py")]
    assert len(files) > 100
    assert not [(file, use) for file in files if SYSTEM not in file.parents for use in uses(file.read_text())]


def test_every_service_can_be_imported_without_posix():
    program = [
        "import ctypes, signal, sys",
        "sys.modules.update(dict.fromkeys('fcntl resource termios pwd grp'.split()))",
        "del ctypes.CDLL.__init__, signal.SIGHUP, signal.SIGQUIT, signal.SIGKILL",
        *(f"import {system.__name__}.{file.stem}" for file in SYSTEM.glob("[!_]*.py")),
    ]
    subprocess.run([sys.executable, "-c", "\n".join(program)], check=True)
