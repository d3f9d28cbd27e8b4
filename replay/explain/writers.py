"""Naming the threads that stored what a logged thread loaded, where those were not logged themselves."""

from collections.abc import Mapping

import numpy as np

from zluda_trace.common import ptx
from zluda_trace.replay.engine.device.runner import OperationRunner
from zluda_trace.replay.explain import instrument
from zluda_trace.replay.explain.history import Origin
from zluda_trace.replay.explain.logs import unravel
from zluda_trace.replay.explain.probing import probe
from zluda_trace.replay.sourcecode import KernelSource, source_text
from zluda_trace.tracer.format import records as r

_ENTRIES = 65536
_ENTRY = np.dtype([("address", "u8"), ("stores", "u8"), ("block", "u8"), ("thread", "u4"), ("line", "u4")])


def name_writers(
    runner: OperationRunner, code: KernelSource, launch: r.Launch, origins: Mapping[int, list[Origin]]
) -> None:
    """Runs the launch again, and completes the origins of the bytes at these addresses."""
    table = np.zeros(_ENTRIES, _ENTRY)
    for address in origins:
        table["address"][address // 4 % _ENTRIES] = address
    text = instrument.with_writers(code, launch.block)
    found = np.frombuffer(
        probe(runner, text, 0, _ENTRIES - 1, table.nbytes, table=table.tobytes()).table, _ENTRY
    )
    sources = {each.line: each.location for each in ptx.reach(code.module, code.function).instructions}
    for address, stores, block, thread, line in found[found["stores"] > 0].tolist():
        source = source_text(sources.get(line))
        for origin in origins.get(address, ()):
            origin.block, origin.thread = unravel(block, launch.grid), unravel(thread, launch.block)
            origin.line = line
            how = "stored" if stores == 1 else f"stored {stores:,} times in this launch, last"
            origin.text = f"{how} by thread {origin.thread} of block {origin.block} at line {line}"
            origin.text += f" ({source})" if source else ""
