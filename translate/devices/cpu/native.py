"""The C runtime in `runtime/`: built on first use."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_double, c_uint8, c_uint32, c_uint64, c_void_p
from functools import cache
from pathlib import Path

from zluda_trace.common.errors import BuildError
from zluda_trace.common.native import load_library
from zluda_trace.translate.errors import DeviceUnavailable
from zluda_trace.translate.targets.cpu import abi
from zluda_trace.translate.targets.cpu.abi import fields
from zluda_trace.translate.targets.cpu.machine import Machine

SOURCES = Path(__file__).with_name("runtime")
_FLAGS = (
    "-ftree-vectorize",
    "-fvisibility=hidden",
    "-fno-strict-aliasing",
    "-fno-semantic-interposition",
    "-fno-stack-protector",
    "-fcf-protection=none",
)
STATES = ("runnable", "at a barrier", "at an exchange", "done")

Service = CFUNCTYPE(c_uint32, c_uint32, c_void_p, c_uint32, POINTER(c_uint64))


class WarpPosition(Structure):
    _fields_ = fields(c_uint32, "warp lanes state line barrier")


class Fault(Structure):
    _fields_ = (
        ("address", c_uint64),
        *fields(c_uint32, "kind line"),
        ("block", c_uint32 * 3),
        *fields(c_uint32, "thread space size writing position_count"),
        ("positions", WarpPosition * 64),
    )


class Launch(Structure):
    _fields_ = (
        ("entry", c_void_p),
        ("service", Service),
        *fields(c_char_p, "params symbols"),
        ("mappings", c_void_p),
        ("tids", c_char_p),
        ("checks", c_void_p),
        ("written", POINTER(c_uint64)),
        *fields(c_uint64, "written_count mapping_count pages stack_bytes stack_margin forgiven stride shift"),
        *fields(c_double, "timeout optimise_after"),
        *fields(c_uint32 * 3, "grid block cluster"),
        *fields(
            c_uint32, "param_bytes shared_bytes local_bytes sites waits spins cooperative workers reversed"
        ),
        ("may_defer", c_uint32),
        *fields(c_uint8 * 32, "warp_order lane_order"),
        ("fault", Fault),
    )


@cache
def runtime(machine: Machine) -> ctypes.CDLL:
    """Raises `DeviceUnavailable` if there is no C compiler."""
    flags = [*_FLAGS, *machine.compiler_flags]
    try:
        library = load_library("libzluda-trace-cpu.so", sorted(SOURCES.glob("*.c")), flags=flags)
    except BuildError as error:
        raise DeviceUnavailable(f"the cpu back end cannot build its runtime: {error}") from None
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
