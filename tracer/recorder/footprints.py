"""Answering the agent's questions about footprints."""

import struct
from collections.abc import Mapping
from contextlib import suppress
from functools import cache

from zluda_trace.common.ptx import PtxError
from zluda_trace.tracer.api.description import find
from zluda_trace.tracer.footprints import Footprint
from zluda_trace.tracer.footprints.kernels import KernelFootprint
from zluda_trace.tracer.footprints.libraries import ProductFootprint
from zluda_trace.tracer.footprints.slices import Unbounded
from zluda_trace.tracer.format.records import Function
from zluda_trace.tracer.recorder.modules import Modules
from zluda_trace.tracer.recorder.protocol import Answer

_RANGE = struct.Struct("<QQ")


class Footprints:
    def __init__(self, modules: Modules, functions: Mapping[int, Function]) -> None:
        self._modules, self._functions = modules, functions
        self._footprint = cache(self._find)

    def answer(self, arguments: bytes, of_library: bool, id: int, shape: tuple[int, ...]) -> Answer:
        if not (footprint := self._footprint(of_library, id)):
            return Answer()
        ranges = footprint.ranges(arguments, shape)
        packed = b"".join(_RANGE.pack(*each) for each in ranges or ())
        return Answer([ranges is not None, len(ranges or ())], packed + footprint.mask)

    def _find(self, of_library: bool, id: int) -> Footprint | None:
        if of_library:
            function = find(self._functions[id].name)
            return ProductFootprint(function) if function and ProductFootprint.suits(function) else None
        with suppress(Unbounded, PtxError):
            if kernel := self._modules.ptx_that_ran(id):
                # The driver may put an overaligned parameter elsewhere than the PTX does.
                declared = [[param.offset, param.size] for param in kernel.signature.params]
                return KernelFootprint(kernel) if declared == self._modules.kernels[id].params else None
        return None
