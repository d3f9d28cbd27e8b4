"""Control flow for a warp whose lanes share one program counter.

Each block runs under a mask of lanes, and each block that lanes may wait at has a mask of those lanes
(`passes/linear.py`). A register is blended with its old value only where waiting lanes still need that.

That fixed order can be wrong. The running lanes may need the waiting ones: at a barrier or a shuffle that
both sides of a branch lead to, or spinning on a lock that a waiting lane holds. Then the runtime *splits* the
warp as `fork` splits a process. One copy of the stack goes on with the running lanes and the other with the
rest, each dropping the lanes that are not `alive` in it, and from then on they synchronise through the
runtime. Ordinary code pays for this with one test that never succeeds.
"""

from copy import copy
from functools import cached_property

from zluda_trace.common import ptx
from zluda_trace.translate.lowering.function import storage
from zluda_trace.translate.lowering.ir import UNLIKELY, WARP, Value, spell, structure_of
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.subroutine import call_as_function, is_product
from zluda_trace.translate.lowering.target import Target
from zluda_trace.translate.passes.affine import Shape, row_offsets
from zluda_trace.translate.passes.blocks import Block, Routine, members
from zluda_trace.translate.passes.calls import word_count
from zluda_trace.translate.passes.hazards import hazardous_stores
from zluda_trace.translate.passes.linearisation import earliest
from zluda_trace.translate.passes.speculation import Speculation
from zluda_trace.translate.targets.cpu import abi
from zluda_trace.translate.targets.cpu.analysis import KernelAnalysis
from zluda_trace.translate.targets.cpu.function import WarpFunction
from zluda_trace.translate.targets.cpu.lanes import Affine, SpeculatedAddress, first_active, to_lanes, to_mask


class WarpFlow(WarpFunction):
    block: Block

    def __init__(self, target: Target, routine: Routine, kernel: KernelAnalysis) -> None:
        super().__init__(target, routine, kernel)
        self.shapes = self.kernel.shapes[routine]
        self.linear = self.shapes.linear
        self.on_bases = False
        """While set, an affine register reads as its base."""
        self.has_all_lanes = False
        """Set in a matrix product's function, whose operands have been gathered from the whole warp."""
        self._by_rows = False
        self.site_key = ""
        self._expanded: dict[Affine, Value] = {}
        self._speculated: dict[str, SpeculatedAddress] = {}
        self._reconverged: set[str] = set()
        self._hazards = hazardous_stores(routine) if self.kernel.has_barriers else set()
        self._ever_waited_at = 0
        for waiting in self.linear.waiting:
            self._ever_waited_at |= waiting

    # Registers

    def _lanes(self, register: ptx.Register) -> int:
        shape = self.shapes.registers.get(register.key)
        return WARP if shape is None else self.kernel.layout.rows if shape.rows else 1

    def fetch(self, register: ptx.Register) -> Value:
        shape, lanes = self.shapes.registers.get(register.key), self._lanes(register)
        if shape and shape.constant is not None:
            return Affine(self.b.from_bits(storage(register), shape.constant), shape)
        value = self.read_slot(register.key, storage(register), lanes)
        if shape is None or value.type[0] != "i":
            return value
        return Affine(
            value, shape, self.read_slot(f"{register.key} headroom", "i32", lanes) if shape.wrap else None
        )

    def clear(self, register: ptx.Register) -> None:
        self.write_slot(register.key, self.b.widen(self.zero(register), self._lanes(register)))

    def keep(self, block: Block, register: ptx.Register, value: Value) -> None:
        shape, lanes = self.shapes.registers.get(register.key), self._lanes(register)
        if shape is None:
            value = self.plain(value)
            if self.routine.bit(register) & self.linear.live_in_waiting(block):
                value = to_lanes(self.mask).select(value, self.fetch(register))
        elif shape.wrap:
            headroom = value.headroom if isinstance(value, Affine) else None
            headroom = self.b.const("i32", -1) if headroom is None else headroom
            self.write_slot(f"{register.key} headroom", self.b.widen(headroom, lanes))
        self.write_slot(register.key, self.b.widen(value, lanes))

    def get(self, register: ptx.Register) -> Value:
        value = super().get(register)
        if self.on_bases and isinstance(value, Affine):
            return value.by_rows(self.kernel.layout.rows) if self._by_rows else value.base
        return self.plain(value)

    def address(self, register: ptx.Register) -> Value:
        self.site_key = register.key
        value = super().get(register).as_int()
        if value.lanes < WARP or isinstance(value, Affine) or self.kernel.quick:
            return value
        likely = self._speculation.addresses.get((self._instruction, register.key))
        if likely is None or likely.rows:
            return value
        if value.text not in self._speculated:
            self._speculated[value.text] = SpeculatedAddress(value, likely.offsets, self.mask)
        return self._speculated[value.text]

    def lanes_where(self, condition: ptx.Register) -> Value:
        return to_mask(self.condition(condition))

    @cached_property
    def _speculation(self) -> Speculation:
        return Speculation(self.target.plan, self.routine, self.kernel.layout)

    def plain(self, base: Value) -> Value:
        if not isinstance(base, Affine):
            return base
        if base not in self._expanded:
            self._expanded[base] = base.expand()
        return self._expanded[base]

    def lower(self, instruction: ptx.Instruction) -> None:
        self._instruction, self.site_key = instruction, ""
        if instruction in self._hazards:
            with self.b.when(self.state("after_barrier").ne(0)):
                self.runtime("delay_store", "void")
        shape = self.shapes.results[instruction]
        if shape and instruction in self.shapes.on_bases:
            self._lower_on_bases(instruction, shape)
            return
        super().lower(instruction)
        for register in ptx.writes(instruction) if shape else ():
            self.put(register, first_active(self.values[register.key], self.mask))

    def perform(self, op: Op) -> None:
        if not is_product(op):
            return op.run()
        inner = copy(self)
        inner.has_all_lanes = True
        return call_as_function(op, inner)

    def _lower_on_bases(self, instruction: ptx.Instruction, shape: Shape) -> None:
        self.on_bases, self._by_rows = True, instruction in self.shapes.by_rows
        op = Op(self.target, self.b, instruction.opcode, instruction.modifiers, instruction.operands)
        op.run()
        self.on_bases = False
        register, base = op.writes[0]
        self.put(register, Affine(base, shape, self._headroom(op) if shape.wrap else None))

    def _headroom(self, op: Op) -> Value:
        """An operand's, or else that of the operand which this instruction widens."""
        held = [self.values[o.key] for o in op.operands[1:] if isinstance(o, ptx.Register)]
        operands = [value for value in held if isinstance(value, Affine)]
        if self._by_rows:
            operands = [v for v in operands if not row_offsets(v.shape, self.kernel.layout.rows)]
        narrow = next((v.base for v in operands if v.type == "i32" and v.shape.offsets), None)
        inherited = next((value.headroom for value in operands if value.headroom is not None), None)
        if inherited is not None:
            return inherited
        assert narrow is not None, "special registers are too small to overflow"
        return (0x7FFFFFFF if op.signed else 0xFFFFFFFF) - narrow

    # Lanes that wait

    @property
    def others_may_wait(self) -> bool:
        return not self.is_kernel or self.linear.waiting[self.block.index] != 0

    def reconverge(self, needed: Value) -> None:
        """Let any `needed` lanes that wait behind the running ones go ahead, by splitting the warp."""
        if not self.others_may_wait or needed.text in self._reconverged:
            return
        self._reconverged.add(needed.text)
        with self.b.when((needed & self.state("alive") & ~self.mask).ne(0), UNLIKELY):
            self._skip_if(self.runtime("split", "i32", self.mask).eq(0))

    def _skip_if(self, condition: Value, weights: str = UNLIKELY) -> None:
        """Abandon the block: it has no lanes in this copy of the warp."""
        with self.b.when(condition, weights):
            self._jump({})
            self.b.start(self.b.name("unreachable"))

    def _jump(self, edges: dict[Block, Value]) -> None:
        """Send lanes to blocks, and jump to the earliest block at which any may wait."""
        candidates = waiting = self.linear.waiting[self.block.index]
        for successor, lanes in edges.items():
            if successor.only_leaves:
                self._exit_lanes(successor, lanes)
                continue
            if waiting >> successor.index & 1:
                lanes |= self.read_slot(f"lanes at {successor.index}", "i32")
            self.write_slot(f"lanes at {successor.index}", lanes)
            candidates |= 1 << successor.index
        if not candidates:
            self.b.do("br label %done")
            return
        first = earliest(candidates)
        for index in members(self.linear.waiting[first] & ~candidates):
            self.write_slot(f"lanes at {index}", self.b.const("i32", 0))
        self.b.do(f"br label %b{first}")

    def _exit_lanes(self, block: Block, lanes: Value) -> None:
        if self.kernel.waits if self.is_kernel else block.exits:
            for name in ("live", "alive"):
                self.set_state(name, self.state(name) & ~lanes)

    # Functions

    def call(self, callee: Routine, words: list[Value]) -> list[Value]:
        b, count = self.b, word_count(callee.results)
        arguments = [self.mask, self.frame_end(), *(b.widen(word, WARP) for word in words)]
        listed = ", ".join(["ptr %warp", f"i32 {self.line}", *map(str, arguments)])
        result = b.emit(_returned(callee), 1, f"call {_returned(callee)} @{callee.symbol}({listed})")
        if self.kernel.loses_lanes:
            self.mask &= self.state("alive")
            self._skip_if(self.mask.eq(0))
        return [b.emit("i32", WARP, f"extractvalue {result}, {n}") for n in range(count)]

    def emit(self) -> None:
        b, routine, target = self.b, self.routine, self.target
        self.block = routine.blocks[0]
        words = [Value(b, "i32", f"%a{n}", WARP) for n in range(word_count(routine.params))]
        if self.is_kernel:
            self.mask = b.const("i32", -1) if self.kernel.full_warps else self.state("alive")
        else:
            self.mask = Value(b, "i32", "%lanes")
            self._consume_fuel(1, "i32 %caller")
        self.enter_frame()
        target.store_params(routine.params, words)
        for register in routine.registers_in(self.block.live_in):
            self.clear(register)
        for index in members(self.linear.waiting[0]):
            self.write_slot(f"lanes at {index}", b.const("i32", 0))
        self.write_slot("lanes at 0", self.mask)
        b.do("br label %b0")
        for block in routine.blocks:
            if block.index == 0 or not block.only_leaves:
                self._emit_block(block)
        b.start("done")
        if self.is_kernel:
            b.do("ret void")
            header = "void @kernel(ptr %warp)"
        else:
            self.mask = Value(b, "i32", "%lanes")
            b.do(f"ret {b.structure(target.load_params(routine.results))}")
            params = ", ".join(["ptr %warp, i32 %caller, i32 %lanes, i32 %frame", *map(str, words)])
            header = f"internal {_returned(routine)} @{routine.symbol}({params})"
        target.unit.items[routine.symbol] = b.define(f"{header} nounwind {target.unit.attributes}")

    def _emit_block(self, block: Block) -> None:
        b = self.b
        b.start(f"b{block.index}")
        self.block, self.line = block, block.line
        self._expanded, self._speculated, self._reconverged = {}, {}, set()
        self.mask = self.read_slot(f"lanes at {block.index}", "i32")
        if self.kernel.loses_lanes and self._ever_waited_at >> block.index & 1:
            self.mask &= self.state("alive")
        if self.linear.uncertain >> block.index & 1:
            self._skip_if(self.mask.eq(0), "")
        if block.latch:
            self._consume_fuel(abi.SPIN_COST if block.spins else 1, f"i32 {block.line}")
        self.lower_block(block)
        if block.condition is None:
            if not block.successors:
                self._exit_lanes(block, self.mask)
            self._jump(dict.fromkeys(block.successors, self.mask))
        elif block in self.linear.divergent:
            taken = self.mask & self.lanes_where(block.condition)
            self._jump(dict(zip(block.successors, (taken, self.mask ^ taken), strict=True)))
        else:
            sides = b.name("taken"), b.name("passed")
            b.branch(self.condition(block.condition), *sides)
            for side, successor in zip(sides, block.successors, strict=True):
                b.start(side)
                self._jump({successor: self.mask})

    def _consume_fuel(self, cost: int, line: str) -> None:
        """Loops and calls consume fuel. When it runs out, the runtime checks the clock and other warps."""
        fuel = self.state("fuel") - cost
        self.set_state("fuel", fuel)
        with self.b.when(fuel.slt(0), UNLIKELY):
            if cost == abi.SPIN_COST:
                self._skip_if(self.runtime("spin", "i32", self.mask).eq(0))
            else:
                self.b.call("warp_poll", "void", "ptr %warp", line, self.mask, attributes="nounwind cold")


def _returned(routine: Routine) -> str:
    return structure_of([spell("i32", WARP)] * word_count(routine.results))
