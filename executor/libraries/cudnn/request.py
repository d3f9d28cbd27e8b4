"""The arguments that cuDNN's classic calls have in common."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from zluda_trace.executor.libraries.common import scalar
from zluda_trace.executor.libraries.cudnn.descriptors import BAD_PARAM, CudnnHandle, Tensor
from zluda_trace.executor.libraries.work import Routine, submit
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.mathlib.dnn.bounded import Blend, Bounded, evaluate
from zluda_trace.translate.mathlib.dtypes import working
from zluda_trace.translate.mathlib.operands import Array, Operand

T = TypeVar("T")


@dataclass
class Request:
    thread: Thread
    call: Call

    def descriptor(self, kind: type[T], name: str) -> T:
        return self.thread.get(kind, self.call.word(name), BAD_PARAM)

    def address(self, name: str) -> int:
        require(self.call.word(name), BAD_PARAM)
        return self.call.word(name)

    def tensor(self, name: str, described: str = "") -> Array:
        """The descriptor of `x`, `X` or `xData` is `xDesc`, unless it is `described` by another."""
        described = described or name.removesuffix("Data").lower() + "Desc"
        return self.descriptor(Tensor, described).array(self.address(name))

    def optional(self, name: str, described: str = "") -> Array | None:
        return self.tensor(name, described) if name in self.call and self.call.word(name) else None

    def alike(self, *names: str) -> list[Array]:
        """Tensors that must have one shape."""
        tensors = [self.tensor(name) for name in names]
        require(len({tensor.shape for tensor in tensors}) == 1, BAD_PARAM)
        return tensors

    def factor(self, name: str, like: Operand) -> Operand:
        return scalar(self.thread, self.call, name, working(like.dtype))

    def blend(self, result: Operand, suffix: str = "") -> Blend:
        return Blend(result, self.factor(f"alpha{suffix}", result), self.factor(f"beta{suffix}", result))

    def submit(
        self,
        layer: Callable[..., Bounded | Sequence[Bounded | None]],
        inputs: Sequence[Operand | None],
        outputs: Sequence[Operand | Blend | None],
    ) -> None:
        self.submit_routine(partial(evaluate, layer=layer, inputs=inputs, outputs=outputs))

    def submit_routine(self, routine: Routine) -> None:
        submit(self.thread, self.call, self.descriptor(CudnnHandle, "handle").stream, routine)
