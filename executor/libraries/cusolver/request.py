"""Reading a cuSOLVER call. One reader serves a routine's typed, batched and 64-bit forms."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from zluda_trace.executor.libraries.common import WORK_BYTES, LibraryHandle, data_type
from zluda_trace.executor.libraries.work import Routine, submit
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import CudaError, require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.mathlib.dtypes import BLAS_TYPES, I32, I64, DType
from zluda_trace.translate.mathlib.lapack.spectral import Method
from zluda_trace.translate.mathlib.operands import Array, HostValue, Operand, PointerBatch
from zluda_trace.translate.mathlib.structures import Kind, Triangle
from zluda_trace.translate.mathlib.workspace import Workspace

NOT_INITIALIZED, INVALID_VALUE, INTERNAL_ERROR, NOT_SUPPORTED = 1, 3, 7, 9

_SPELLINGS = {"info": ("devInfo", "infoArray"), "ipiv": ("devIpiv",), "tau": ("TAU",), "A": ("Aarray",)}


class BadParameter(CudaError):
    def __init__(self, name: str) -> None:
        super().__init__(INVALID_VALUE)
        self.name = name


def check(name: str, condition: object) -> None:
    if not condition:
        raise BadParameter(name)


@dataclass
class SolverHandle(LibraryHandle):
    deterministic: int = 1


class Request:
    """Every operand that it gives has a batch axis, of one member unless the routine is batched."""

    def __init__(self, thread: Thread, call: Call) -> None:
        self.thread, self.call = thread, call
        self.handle = thread.get(SolverHandle, call.word("handle"), NOT_INITIALIZED)
        letter = call.function.name.removeprefix("cusolverDn")[0]
        self.dtype = BLAS_TYPES.get(letter) or data_type(call["dataTypeA"])
        require(self.dtype in BLAS_TYPES.values(), INVALID_VALUE)
        self.index = I64 if letter == "X" else I32
        self.batch = self.size("batchSize") if "batchSize" in call else 1
        self.info = self.vector("info", 1, I32).at(0, 1)
        self.is_empty = not self.batch
        """Whether some matrix has no elements, so that there is nothing to compute."""
        self.answers: dict[str, HostValue] = {}

    def __getitem__(self, name: str) -> int:
        return int(self.call[name])

    def size(self, name: str) -> int:
        check(name, self[name] >= 0)
        return self[name]

    def choice(self, name: str) -> bool:
        check(name, self[name] in (0, 1))
        return bool(self[name])

    def address(self, name: str) -> int:
        return self.call.word(self._spelled(name))

    def vector(self, name: str, count: int, dtype: DType) -> Array:
        self._require_type(name, dtype)
        return Array(
            self.address(name), dtype, (self.batch, count), (self.call.get(f"stride{name}", count), 1)
        )

    def matrix(self, name: str, rows: int, columns: int) -> Operand:
        self._require_type(name, self.dtype)
        leading, pointee = (
            self[f"ld{name.lower()}"],
            self.call.function.param[self._spelled(name)].type.target,
        )
        check(f"ld{name.lower()}", leading >= max(rows, 1))
        self.is_empty |= not rows * columns
        member = Array.matrix(0, self.dtype, rows, columns, leading)
        if pointee and pointee.kind == "pointer":
            return PointerBatch(self.address(name), self.batch, member)
        stride = self.call.get(f"stride{name}", leading * columns)
        return replace(member, address=self.address(name)).batched(self.batch, stride)

    def triangle(self, name: str, kind: Kind = "triangular") -> Triangle:
        return Triangle(self.matrix(name, self.size("n"), self["n"]), self.choice("uplo"), kind)

    def method(self) -> Method:
        """A copy, since the program may change its options before the call has run."""
        if "params" not in self.call or self.index == I64:
            return Method()
        return replace(self.thread.get(Method, self.call.word("params"), INVALID_VALUE))

    def report(self, bad: str) -> None:
        """`info` is minus the place that LAPACK gives the parameter."""
        names = [name for name in self.call.function.param if name not in ("handle", "params")]
        place = [name for name in names if not name.startswith("dataType")].index(bad) + 1
        if address := self.info.address:
            submit(
                self.thread,
                self.call,
                self.handle.stream,
                lambda s: s.store_exact(Array(address, I32), -place),
            )

    def _require_type(self, name: str, dtype: DType) -> None:
        given = self.call.get(f"dataType{name[0].upper()}{name[1:]}")
        require(given is None or data_type(given) == dtype, INVALID_VALUE)

    def _spelled(self, name: str) -> str:
        return next(n for n in (name, f"d_{name}", *_SPELLINGS.get(name, ())) if n in self.call)


Reader = Callable[[Request], Routine]


def routine(*patterns: str) -> Callable[[Reader], Reader]:
    """Serve these functions, and those that tell the size of their work space."""

    def register(reader: Reader) -> Reader:
        handles(*(f"cusolverDn{pattern}_bufferSize" for pattern in patterns), live_only=True)(_work_sizes)

        @handles(*(f"cusolverDn{pattern}" for pattern in patterns))
        def _serve(thread: Thread, call: Call) -> None:
            request = Request(thread, call)
            try:
                work, is_empty, info = reader(request), request.is_empty, request.info
            except BadParameter as bad:
                request.report(bad.name)
                raise

            def run(space: Workspace) -> None:
                if not is_empty:
                    work(space)
                if info.address and not any(written.operand is info for written in space.written):
                    space.store_exact(info, 0)

            submit(thread, call, request.handle.stream, run, request.answers)

        return reader

    return register


def _work_sizes(thread: Thread, call: Call) -> None:
    thread.get(SolverHandle, call.word("handle"), NOT_INITIALIZED)
    for slot in call.function.pointees:
        if slot.writes:
            call.set(slot.name, WORK_BYTES)
