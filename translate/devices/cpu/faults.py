"""Words for what the runtime reports."""

from typing import cast

from zluda_trace.common import ptx
from zluda_trace.translate.device import Dim3, Launch
from zluda_trace.translate.devices.cpu import native
from zluda_trace.translate.devices.cpu.memory import AddressSpace
from zluda_trace.translate.errors import FaultKind, KernelFault
from zluda_trace.translate.targets.cpu import abi

ServiceMessages = dict[tuple[Dim3, Dim3], str]
"""What a service said, by block and thread."""


def describe(
    record: native.Launch,
    kernel: ptx.Function,
    launch: Launch,
    memory: AddressSpace,
    messages: ServiceMessages,
) -> KernelFault:
    fault = record.fault
    kind = cast(FaultKind, abi.FAULTS[fault.kind])
    width, height, _ = launch.block
    block: Dim3 = tuple(fault.block)
    thread = (fault.thread % width, fault.thread // width % height, fault.thread // (width * height))
    if kind == "crash":
        return KernelFault(kind, f"{kernel.name}: the host has no memory left for the launch")
    if kind in ("deadlock", "timeout"):
        what = "no warp can go on" if kind == "deadlock" else f"still running after {launch.timeout:g} s"
        if not fault.position_count:
            return KernelFault(kind, f"{kernel.name}: {what}, with blocks yet to start")
        line = fault.line or fault.positions[0].line
        where = f", at line {line}{_source(kernel, line)}" if kind == "timeout" else ""
        return KernelFault(
            kind, f"{kernel.name}: {what}{where}; in block {block}: {_positions(fault)}", line, block
        )
    where = f"{kernel.name}, line {fault.line}{_source(kernel, fault.line)}, block {block}, thread {thread}"
    if said := messages.get((block, thread)):
        return KernelFault(kind, said if kind == "assert" else f"{where}: {said}", fault.line, block, thread)
    if kind in ("trap", "stack"):
        what = "trap" if kind == "trap" else "the thread's stack overflowed"
        return KernelFault(kind, f"{where}: {what}", fault.line, block, thread)
    space, verb = abi.SPACES[fault.space], "write" if fault.writing else "read"
    sizes = {"shared": record.shared_bytes, "local": record.local_bytes, "param": record.param_bytes}
    context = f"of {sizes[space]} bytes" if space in sizes else _neighbour(memory, fault.address, fault.size)
    message = f"{where}: {kind} {verb} of {fault.size} bytes at {fault.address:#x} in {space} memory"
    return KernelFault(
        kind, f"{message}{' ' if space in sizes else ', '}{context}", fault.line, block, thread, fault.address
    )


def _source(kernel: ptx.Function, line: int) -> str:
    functions = ptx.reach(kernel.module, kernel).functions
    found = (i.location for function in functions for i in function.body.instructions if i.line == line)
    location = next(found, None)
    return f" ({location.file}:{location.line})" if location and location.file else ""


def _neighbour(memory: AddressSpace, address: int, size: int) -> str:
    mapping = memory.nearest(address)
    if mapping is None:
        return "and nothing is allocated"
    label = f" ({mapping.label})" if mapping.label else ""
    name = f"the {mapping.size}-byte allocation at {mapping.address:#x}{label}"
    if address < mapping.address:
        return f"{mapping.address - address} bytes before {name}"
    if address >= mapping.end:
        return f"{address - mapping.end} bytes past the end of {name}"
    return f"{'across the end of' if address + size > mapping.end else 'inside'} {name}"


def _positions(fault: native.Fault) -> str:
    """Warps at the same place are named together."""
    places: dict[str, list[str]] = {}
    for at in sorted(fault.positions[: fault.position_count], key=lambda at: (at.warp, at.lanes)):
        doing = {"at a barrier": f"at barrier {at.barrier}", "at an exchange": "waiting for other lanes"}
        place = f"{doing.get(native.STATES[at.state], 'running')}, line {at.line}"
        lanes = "" if at.lanes == 0xFFFFFFFF else f" (lanes {at.lanes:#010x})"
        places.setdefault(place if at.line else "not started", []).append(f"{at.warp}{lanes}")
    return "; ".join(
        f"warp{'s' * (len(warps) > 1)} {', '.join(warps)} {place}" for place, warps in places.items()
    )
