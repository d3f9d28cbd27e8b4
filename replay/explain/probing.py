"""Running instrumented PTX from an operation's recorded state."""

import struct
from dataclasses import dataclass

from zluda_trace.replay.engine.device.runner import OperationRunner, Run, Variant
from zluda_trace.replay.explain.instrument import TABLE
from zluda_trace.translate.errors import KernelFault


@dataclass(frozen=True)
class Probed:
    table: bytes
    run: Run | None
    fault: KernelFault | None


def probe(
    runner: OperationRunner,
    text: str,
    wanted: int,
    size: int,
    table_bytes: int,
    follow: bytes = b"",
    table: bytes = b"",
) -> Probed:
    """`wanted` and `size` are the first words of the control block: see probes.ptx. `table` is its start."""
    device = runner.device
    runner.memory.sync()
    control = device.map(TABLE + table_bytes + len(follow), label="the log of `explain`")
    device.write(control, struct.pack("<3Q", wanted, size, table_bytes))
    for offset, data in ((TABLE, table), (TABLE + table_bytes, follow)):
        if data:
            device.write(control + offset, data)
    run, fault = None, None
    try:
        run = runner.run(variant=Variant(text, control))
    except KernelFault as error:
        if error.device_lost:
            raise
        fault = error
    table = device.read(control + TABLE, table_bytes)
    device.unmap(control)
    return Probed(table, run, fault)
