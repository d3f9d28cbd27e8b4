"""The four descriptors. Each is a set of attributes, so one table gives all their functions."""

import struct
from typing import ClassVar

from zluda_trace.executor.interface import Unresolved, Unsupported
from zluda_trace.executor.libraries.common import (
    create_and_destroy,
    create_handle,
    destructor,
    first_word,
    version_functions,
)
from zluda_trace.executor.libraries.cublas.request import INVALID_VALUE, NOT_INITIALIZED, LtHandle
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import constant

_INT, _LONG, _POINTER = ("i", 0), ("q", 0), ("Q", 0)


class Descriptor:
    prefix: ClassVar[str]
    attributes: ClassVar[dict[str, tuple[str, float]]]
    """The `struct` format and the default of each, by its name without the prefix."""
    given: ClassVar[dict[str, str]] = {}
    """The attribute that each parameter of the Create function sets."""

    def __init__(self) -> None:
        self.values: dict[str, float] = {name: default for name, (_, default) in self.attributes.items()}
        self.unknown: int | None = None
        """An attribute that was set, and that we do not know."""

    def __getitem__(self, name: str) -> int:
        if self.unknown is not None:
            raise Unsupported(f"attribute {self.unknown} of {self.prefix} is not implemented")
        return int(self.values[name])

    def name_of(self, number: int) -> str | None:
        return next((name for name in self.attributes if constant(f"{self.prefix}_{name}") == number), None)


class MatrixLayout(Descriptor):
    prefix = "CUBLASLT_MATRIX_LAYOUT"
    given: ClassVar = {"type": "TYPE", "rows": "ROWS", "cols": "COLS", "ld": "LD"}
    attributes: ClassVar = {
        **dict.fromkeys(("TYPE", "ORDER", "BATCH_MODE"), _INT),
        **dict.fromkeys(("ROWS", "COLS"), _POINTER),
        **dict.fromkeys(("LD", "STRIDED_BATCH_OFFSET", "PLANE_OFFSET"), _LONG),
        "BATCH_COUNT": ("i", 1),
    }


class MatmulDesc(Descriptor):
    prefix = "CUBLASLT_MATMUL_DESC"
    given: ClassVar = {"computeType": "COMPUTE_TYPE", "scaleType": "SCALE_TYPE"}
    scaled = ("A", "B", "C", "D", "D_OUT", "EPILOGUE_AUX")
    attributes: ClassVar = {
        **dict.fromkeys(("COMPUTE_TYPE", "SCALE_TYPE", "POINTER_MODE", "SM_COUNT_TARGET"), _INT),
        **dict.fromkeys(("TRANSA", "TRANSB", "TRANSC", *(f"{name}_SCALE_MODE" for name in scaled)), _INT),
        **dict.fromkeys(("BIAS_BATCH_STRIDE", "ALPHA_VECTOR_BATCH_STRIDE"), _LONG),
        **dict.fromkeys(("EPILOGUE_AUX_LD", "EPILOGUE_AUX_BATCH_STRIDE"), _LONG),
        **dict.fromkeys(("BIAS_POINTER", "EPILOGUE_AUX_POINTER", "EPILOGUE_AUX_AMAX_POINTER"), _POINTER),
        **dict.fromkeys(("AMAX_D_POINTER", *(f"{name}_SCALE_POINTER" for name in scaled)), _POINTER),
        **dict.fromkeys(("BIAS_DATA_TYPE", "EPILOGUE_AUX_DATA_TYPE"), ("i", -1)),
        "FILL_MODE": ("i", 2),
        "EPILOGUE": ("i", 1),
        "FAST_ACCUM": ("b", 0),
    }


class MatrixTransformDesc(Descriptor):
    prefix = "CUBLASLT_MATRIX_TRANSFORM_DESC"
    given: ClassVar = {"scaleType": "SCALE_TYPE"}
    attributes: ClassVar = dict.fromkeys(("SCALE_TYPE", "POINTER_MODE", "TRANSA", "TRANSB"), _INT)


class MatmulPreference(Descriptor):
    prefix = "CUBLASLT_MATMUL_PREF"
    attributes: ClassVar = {
        **{f"MIN_ALIGNMENT_{name}_BYTES": ("I", 256) for name in "ABCD"},
        "SEARCH_MODE": _INT,
        "MAX_WORKSPACE_BYTES": _POINTER,
        "REDUCTION_SCHEME_MASK": ("I", 7),
        "MAX_WAVES_COUNT": ("f", 0),
        "IMPL_MASK": ("Q", (1 << 64) - 1),
    }


def _register(kind: type[Descriptor]) -> None:
    name = f"cublasLt{kind.__name__}"
    destructor(kind, f"{name}Destroy", INVALID_VALUE)

    @handles(f"{name}Create", f"{name}Init_internal")
    def _create(thread: Thread, call: Call) -> None:
        descriptor = kind()
        descriptor.values |= {attribute: call[param] for param, attribute in kind.given.items()}
        if "size" not in call:
            return create_handle(thread, call, descriptor)
        require(first_word(call), INVALID_VALUE)
        replaced = thread.find(Descriptor, first_word(call))
        thread.adopt(first_word(call), descriptor)  # The program holds the memory; its address is the handle.
        if replaced:
            thread.process.repeats.revoke(replaced)
        return None

    @handles(f"{name}SetAttribute")
    def _set(thread: Thread, call: Call) -> None:
        descriptor = thread.get(kind, first_word(call), INVALID_VALUE)
        require(call.word("buf") and call["sizeInBytes"], INVALID_VALUE)
        data = call.arguments.inputs.get("buf", b"")
        if (attribute := descriptor.name_of(call["attr"])) is None:
            if thread.recorded:
                raise Unresolved("the attribute is not one that we know")
            descriptor.unknown = call["attr"] if any(data) else descriptor.unknown
            thread.process.repeats.revoke(descriptor)
            return
        layout = struct.Struct(kind.attributes[attribute][0])
        require(call["sizeInBytes"] == len(data) == layout.size, INVALID_VALUE)
        if (descriptor.values[attribute],) == layout.unpack(data):
            thread.process.repeats.allow()
        else:
            (descriptor.values[attribute],) = layout.unpack(data)
            thread.process.repeats.revoke(descriptor)

    @handles(f"{name}GetAttribute")
    def _get(thread: Thread, call: Call) -> None:
        descriptor = thread.get(kind, first_word(call), INVALID_VALUE)
        if (attribute := descriptor.name_of(call["attr"])) is None:
            raise Unsupported(f"attribute {call['attr']} of {kind.prefix} is not implemented")
        data = struct.pack(kind.attributes[attribute][0], descriptor.values[attribute])
        if call["sizeInBytes"]:
            require(call.word("buf") and call["sizeInBytes"] == len(data), INVALID_VALUE)
            call.set("buf", data)
        else:
            require(call.word("sizeWritten"), INVALID_VALUE)
        call.set("sizeWritten", len(data))


version_functions("cublasLt", "GetStatusName", "GetStatusString")
create_and_destroy(LtHandle, "cublasLtCreate", "cublasLtDestroy", NOT_INITIALIZED)
for _kind in (MatrixLayout, MatmulDesc, MatrixTransformDesc, MatmulPreference):
    _register(_kind)
