"""The AMDGPU target for speed. Launch shapes, addresses and more arithmetic are the hardware's."""

from zluda_trace.translate.lowering.access import Access, Update
from zluda_trace.translate.lowering.ir import WARP, Value, bits
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.target import Target
from zluda_trace.translate.passes.blocks import Block, Routine
from zluda_trace.translate.passes.plan import Plan
from zluda_trace.translate.passes.round_down import simplify_rounding_down
from zluda_trace.translate.passes.subnormals import flushes_everywhere
from zluda_trace.translate.targets.amdgpu import arithmetic
from zluda_trace.translate.targets.amdgpu.matrix.products import is_product
from zluda_trace.translate.targets.amdgpu.matrix.rewrite import Rewriter
from zluda_trace.translate.targets.amdgpu.matrix.units import UNITS, WAVE_UNITS, MatrixUnit
from zluda_trace.translate.targets.amdgpu.matrix.writer import Writer
from zluda_trace.translate.targets.amdgpu.target import WAVE_SIZES, AmdgpuTarget
from zluda_trace.translate.targets.gpu.convergence import Convergence
from zluda_trace.translate.targets.gpu.divergence import divergent_blocks
from zluda_trace.translate.targets.gpu.generic import HardwareAddressTarget
from zluda_trace.translate.targets.gpu.graph import Graph, closure
from zluda_trace.translate.targets.gpu.schedule import ScheduledFlow
from zluda_trace.translate.targets.gpu.target import Use
from zluda_trace.translate.targets.scalar import ordering

HIDDEN_ARGUMENTS = {"nctaid": (0, "i32"), "ntid": (12, "i16")}
"""Where the runtime puts the three numbers of each, after the kernel's own argument."""
DISPATCHED_SHARED_BYTES = 28
"""Where the dispatch packet has the size of the block's shared memory."""
FLOAT_ADDS = {"add.ftz.f32": "float", "add.f32": "float", "add.f64": "double", "add.f16x2": "<2 x half>"}
WITH_PACKED_FLOATS = ("gfx90a", "gfx942", "gfx950")
_MATRIX_WORK = ("mma", "wmma", "ldmatrix")
_EITHER_FLUSHING = "!amdgpu.ignore.denormal.mode !{}"
FLUSHING = '"denormal-fp-math-f32"="preserve-sign,preserve-sign"'


def unit_for(plan: Plan, routine: Routine, arch: str) -> MatrixUnit | None:
    if arch in WAVE_UNITS and plan.whole_waves and not Convergence(plan, whole_blocks=False).reasons:
        apart = (i for block in divergent_blocks(plan, routine, by_exits=True) for i in block.instructions)
        if not any(i.opcode in _MATRIX_WORK and "store" not in i.modifiers for i in apart):
            return WAVE_UNITS[arch]
    return next((unit for family, unit in UNITS.items() if arch.startswith(family)), None)


def _run_apart(plan: Plan, routine: Routine, unit: MatrixUnit) -> set[Block]:
    """Nothing makes a warp that skips matrix work in a loop wait for the other before its next turn."""
    apart = divergent_blocks(plan, routine, unit.needs_whole_wave)
    working = [block for block in apart if any(i.opcode in _MATRIX_WORK for i in block.instructions)]
    return apart | closure(working, lambda block: block.successors) & Graph(routine.blocks).leading_to(
        working
    )


class FastAmdgpuTarget(HardwareAddressTarget, AmdgpuTarget):
    for_speed = True
    flat = False

    def __init__(self, plan: Plan, arch: str) -> None:
        self._writer = Writer()
        for routine in plan.routines.values():
            simplify_rounding_down(routine)
            if any(map(is_product, routine.instructions)) and (unit := unit_for(plan, routine, arch)):
                apart = _run_apart(plan, routine, unit) if unit.ignores_exec else set()
                Rewriter(routine, unit, self._writer, apart).run()
                self.block_multiple = WAVE_SIZES[arch] if unit.needs_whole_wave else self.block_multiple
        super().__init__(plan, arch)
        self.vectorises = arch in WITH_PACKED_FLOATS
        if flushes_everywhere(plan):
            self.flushes, self.function_attributes, self.unit.attributes = True, FLUSHING, FLUSHING

    def prologue(self) -> str:
        return f"{super().prologue()} {self.function_attributes}"

    # The launch

    def exists(self) -> Value:
        return self.b.const("i1", 1)

    def thread_index(self) -> Value:
        return Target.thread_index(self)

    def wave_lane(self) -> Value:
        low = self._call("mbcnt.lo", "i32", "i32 -1", "i32 0")
        return (low if self.wave == WARP else self._call("mbcnt.hi", "i32", "i32 -1", low)) & self.wave - 1

    def hardware_register(self, name: str) -> Value:
        if name == "laneid":
            return self.wave_lane() & WARP - 1
        if name.startswith("tid"):
            return self._call(f"workitem.id.{name[-1]}", "i32")
        return super().hardware_register(name)

    def field(self, name: str) -> Value:
        if name == "threads":
            return self.field("ntid.x") * self.field("ntid.y") * self.field("ntid.z")
        if name == "dynamic_smem_size":
            whole = self._launch_value("dispatch.ptr", DISPATCHED_SHARED_BYTES, "i32")
            return whole - (self.own_shared_bytes + self.plan.shared_bytes)
        start, type = HIDDEN_ARGUMENTS[name[:-2]]
        return self._launch_value("implicitarg.ptr", start + "xyz".index(name[-1]) * bits(type) // 8, type)

    def _launch_value(self, place: str, offset: int, type: str) -> Value:
        pointer = self.advance(self._call(place, self.arguments_pointer), offset)
        return self.b.emit(type, 1, f"load {type}, {pointer}, !invariant.load !{{}}").resize(32)

    # Memory

    def points_to(self, space: str, pointer: Value) -> Value:
        return self._call("is.shared" if space == "shared" else "is.private", "i1", pointer)

    def reach_generic(self, address: Value, use: Use) -> list[Value]:
        """A global access costs less than a flat one."""
        if self.plan.generic_spaces <= {"global", "const"}:
            return use(self.pointer("global", address))
        return super().reach_generic(address, use)

    def update(self, pointer: Value, access: Access, update: Update) -> Value:
        """LLVM takes the hardware's addition where that is right for the host's memory too."""
        if not (type := FLOAT_ADDS.get(update.name)):
            return super().update(pointer, access, update)
        b, how = self.b, f"{self.sync_scope(access.scope)} {ordering(access)}"
        operand = b.emit(type, 1, f"bitcast {update.operands[0]} to {type}")
        old = b.emit(type, 1, f"atomicrmw fadd {pointer}, {operand} {how}, {_EITHER_FLUSHING}")
        return b.emit(access.type, 1, f"bitcast {old} to {access.type}")

    # Instructions

    def approximate(self, name: str, *operands: Value) -> Value | None:
        native = arithmetic.rough(name, *operands)
        return super().approximate(name, *operands) if native is None else native

    def perform(self, op: Op) -> None:
        if step := self._writer.steps.get("".join(op.modifiers[-1:])):
            if isinstance(self.flow, ScheduledFlow):
                self.flow.converge(None)
            return step(op)
        if self.flushes and op.has("ftz") and "f32" in op.types and not op.has("approx", "full", "bf16"):
            op.modifiers = tuple(modifier for modifier in op.modifiers if modifier != "ftz")
            self.perform(op)
            return arithmetic.flush_unrounded(op)
        if op.opcode == "cvt" and op.modifiers == ("sat", "f32", "f32"):
            return op.write(op.operand(0), arithmetic.saturate(op.source(1)))
        return super().perform(op)
