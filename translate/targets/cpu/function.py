"""What a function on the CPU has at hand: stack slots, the warp's record, the runtime and its frame."""

from zluda_trace.common import ptx
from zluda_trace.translate.lowering.flow import Flow
from zluda_trace.translate.lowering.ir import UNLIKELY, WARP, Value, spell
from zluda_trace.translate.lowering.target import Target
from zluda_trace.translate.passes.blocks import Routine
from zluda_trace.translate.targets.cpu import abi
from zluda_trace.translate.targets.cpu.analysis import KernelAnalysis
from zluda_trace.translate.targets.cpu.lanes import INVARIANT, read, reduce, to_lanes, write

_COLD = ("split", "exchange", "spin", "fault", "service")
_TOP = "top of the frame"


class WarpFunction(Flow):
    mask: Value
    """The lanes that run the current block, as an `i32`. Never 0."""

    def __init__(self, target: Target, routine: Routine, kernel: KernelAnalysis) -> None:
        super().__init__(target, routine)
        self.kernel, self.frames = kernel, kernel.frames
        self.is_kernel = routine.function.is_kernel
        self.frame = self.b.const("i32", 0) if self.is_kernel else Value(self.b, "i32", "%frame")
        """The local address of this call's variables."""
        self._slots: dict[str, str] = {}

    def at_entry(self, type: str, text: str) -> Value:
        """An instruction that the function needs only once."""
        if text not in self._slots:
            self._slots[text] = self.b.name()
            self.b.allocas.append(f"  {self._slots[text]} = {text}")
        return Value(self.b, type, self._slots[text])

    def slot(self, name: str, type: str) -> str:
        if name not in self._slots:
            self._slots[name] = self.b.alloca(type)
        return f"ptr {self._slots[name]}"

    def read_slot(self, name: str, type: str, lanes: int = 1) -> Value:
        return self.b.emit(type, lanes, f"load {spell(type, lanes)}, {self.slot(name, spell(type, lanes))}")

    def write_slot(self, name: str, value: Value) -> None:
        self.b.do(f"store {value}, {self.slot(name, value.llvm_type)}")

    # The warp's record, and the runtime

    def _field(self, name: str, index: int = 0) -> Value:
        offset = getattr(abi.Warp, name).offset + 4 * index
        return self.at_entry("ptr", f"getelementptr i8, ptr %warp, i64 {offset}")

    def fixed(self, name: str, index: int = 0, type: str = "i32") -> Value:
        """A field that stays the same while the warp runs."""
        return self.at_entry(type, f"load {type}, {self._field(name, index)}{INVARIANT}")

    def pointer(self, name: str) -> Value:
        return self.fixed(name, type="ptr")

    def state(self, name: str) -> Value:
        return read(self._field(name), "i32")

    def set_state(self, name: str, value: Value) -> None:
        write(self._field(name), value)

    def runtime(self, name: str, type: str, *arguments: Value | str) -> Value:
        attributes = "nounwind" + " cold" * (name in _COLD)
        return self.b.call(
            f"warp_{name}", type, "ptr %warp", f"i32 {self.line}", *arguments, attributes=attributes
        )

    def fault_if(self, condition: Value, kind: str) -> None:
        with self.b.when(condition, UNLIKELY):
            self.runtime("fault", "void", self.mask, f"i32 {abi.FAULTS.index(kind)}")

    # The frame

    def local_address(self, variable: ptx.Variable) -> Value:
        return (self.frame + self.frames.offsets[self.routine][variable]).resize(64)

    def enter_frame(self) -> None:
        frames = self.frames
        end = self.frame + frames.sizes[self.routine]
        if not self.is_kernel and (frames.recursive or frames.dynamic):
            native = self.b.call("llvm.stacksave.p0", "ptr").cast("ptrtoint", "i64")
            overflows = end.ugt(frames.local_bytes) | native.ult(self.fixed("stack_limit", type="i64"))
            self.fault_if(overflows, "stack")
        if self.routine in frames.dynamic:
            self.write_slot(_TOP, self.b.widen(end.resize(64), WARP))

    def frame_end(self) -> Value:
        """Where a callee's frame starts."""
        if self.routine not in self.frames.dynamic:
            return self.frame + self.frames.sizes[self.routine]
        return reduce("umax", self.frame_top()).resize(32) + (self.frames.align - 1) & -self.frames.align

    def frame_top(self) -> Value:
        return self.read_slot(_TOP, "i64", WARP)

    def set_frame_top(self, top: Value) -> None:
        top = to_lanes(self.mask).select(top, self.frame_top())
        self.fault_if(self.b.any(top.ugt(self.frames.local_bytes)), "stack")
        self.write_slot(_TOP, top)

    def allocate(self, size: Value, align: int) -> Value:
        start = self.frame_top() + (align - 1) & -align
        self.set_frame_top(self.b.intrinsic("uadd.sat", start, size))
        return start
