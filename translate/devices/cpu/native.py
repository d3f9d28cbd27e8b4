"""The C runtime in `runtime/`: built on first use, and kept in the kernel cache."""

import ctypes
import hashlib
import os
import shlex
import subprocess
import tempfile
from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_double, c_uint8, c_uint32, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from zluda_trace.common.system.memory import create_memory_file
from zluda_trace.translate.cache import KernelCache
from zluda_trace.translate.errors import DeviceUnavailable
from zluda_trace.translate.targets.cpu import abi
from zluda_trace.translate.targets.cpu.machine import Machine

SOURCES = Path(__file__).with_name("runtime")
STATES = ("runnable", "at a barrier", "at an exchange", "done")

Service = CFUNCTYPE(c_uint32, c_uint32, c_void_p, c_uint32, POINTER(c_uint64))


def _fields(type: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, type) for name in names.split()]


class WarpPosition(Structure):
    _fields_ = _fields(c_uint32, "warp lanes state line barrier")


class Fault(Structure):
    _fields_ = (
        ("address", c_uint64),
        *_fields(c_uint32, "kind line"),
        ("block", c_uint32 * 3),
        *_fields(c_uint32, "thread space size writing position_count"),
        ("positions", WarpPosition * 64),
    )


class Launch(Structure):
    _fields_ = (
        ("entry", c_void_p),
        ("service", Service),
        *_fields(c_char_p, "params symbols"),
        ("mappings", c_void_p),
        ("tids", c_char_p),
        ("written", POINTER(c_uint64)),
        *_fields(c_uint64, "written_count mapping_count pages stack_bytes stack_margin stride shift"),
        *_fields(c_double, "timeout optimise_after"),
        *_fields(c_uint32 * 3, "grid block cluster"),
        *_fields(
            c_uint32, "param_bytes shared_bytes local_bytes sites waits spins cooperative workers reversed"
        ),
        ("may_defer", c_uint32),
        *_fields(c_uint8 * 32, "warp_order lane_order"),
        ("fault", Fault),
    )


@cache
def runtime(machine: Machine) -> ctypes.CDLL:
    """Raises `DeviceUnavailable` if there is no C compiler."""
    flags = [
        "-O2",
        "-ftree-vectorize",
        "-std=gnu11",
        "-shared",
        "-fPIC",
        "-pthread",
        "-fvisibility=hidden",
        "-fno-strict-aliasing",
    ]
    flags += [
        "-fno-semantic-interposition",
        "-fno-stack-protector",
        "-fcf-protection=none",
        *machine.compiler_flags,
    ]
    sources = [path.read_bytes() for path in sorted(SOURCES.glob("*.[ch]"))]
    key = hashlib.sha256(repr((flags, sources)).encode()).hexdigest()
    descriptor = create_memory_file("cpu-runtime")  # Stays open: the loader tells libraries apart by path.
    os.write(descriptor, KernelCache().fetch(key, lambda: _build(flags)))
    library = ctypes.CDLL(f"/proc/self/fd/{descriptor}")
    library.launch_kernel.restype = library.free_written.restype = None
    library.peek.argtypes = (c_void_p, c_uint32, c_uint64, c_void_p, c_uint64)
    library.peek.restype = c_uint64
    sizes = [ctypes.sizeof(structure) for structure in (abi.Site, abi.Scratch, Launch)]
    assert list((c_uint64 * 5).in_dll(library, "layout")) == [
        abi.Warp.fuel.offset,
        *sizes,
        Launch.fault.offset,
    ]
    return library


def _build(flags: list[str]) -> bytes:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "runtime.so")
        command = [*compiler, *flags, "-o", str(output), *map(str, sorted(SOURCES.glob("*.c")))]
        try:
            subprocess.run(command, check=True, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        except OSError as error:
            raise DeviceUnavailable(f"the cpu back end needs a C compiler, once: {error}") from None
        except subprocess.CalledProcessError as error:
            raise DeviceUnavailable(
                f"{compiler[0]} cannot build the cpu runtime: {error.stderr.strip()}"
            ) from None
        return output.read_bytes()
