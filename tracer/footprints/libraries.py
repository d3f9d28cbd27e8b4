"""The footprint of a matrix product of cuBLAS: its result, as the arguments lay it out.

The agent adds the library's own memory and its workspace.
"""

import re

from zluda_trace.tracer.api.model import Function
from zluda_trace.tracer.footprints import MOST_BYTES, Ranges

_PRODUCTS = re.compile(r"cublas([SDCZH]gemm(StridedBatched)?|SgemmEx|Gemm(StridedBatched)?Ex)")
_USED = ("m", "n", "C", "Ctype", "ldc", "strideC", "batchCount")
_DATA_TYPE = re.compile(r"CUDA_([RC])_(\d+)")
_WORD = 8


class ProductFootprint:
    def __init__(self, function: Function) -> None:
        self._used = {name: function.param[name] for name in _USED if name in function.param}
        mask = bytearray(_WORD * len(function.params))
        for param in self._used.values():
            mask[_WORD * param.index : _WORD * param.index + param.type.size] = b"\xff" * param.type.size
        self.mask = bytes(mask)

    @staticmethod
    def suits(function: Function) -> bool:
        """The legacy interface has no handle, and passes floats, so its words are not its parameters."""
        return bool(_PRODUCTS.fullmatch(function.base)) and "handle" in function.param

    def ranges(self, arguments: bytes, shape: tuple[int, ...]) -> Ranges | None:
        given = {
            name: int.from_bytes(arguments[_WORD * param.index :][: param.type.size], "little", signed=True)
            for name, param in self._used.items()
        }
        if min(given.values()) < 0 or not (element := self._element_bytes(given.get("Ctype"))):
            return None
        batches = max(given.get("batchCount", 1) - 1, 0) * given.get("strideC", 0)
        size = element * (batches + max(given["n"] - 1, 0) * given["ldc"] + given["m"])
        return [(given["C"], size)] if size <= MOST_BYTES else None

    def _element_bytes(self, data_type: int | None) -> int:
        """0 if it is not known."""
        if data_type is None:
            target = self._used["C"].type.target
            return target.size if target and target.kind != "void" else 0
        found = _DATA_TYPE.match(self._used["Ctype"].type.names.get(data_type, ""))
        return (int(found[2]) + 7) // 8 * (2 if found[1] == "C" else 1) if found else 0
