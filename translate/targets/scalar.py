"""What the GPU targets share: one LLVM thread for each PTX thread, and the PTX's own control flow."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

from zluda_trace.common import ptx
from zluda_trace.translate.lowering.access import Access, Update
from zluda_trace.translate.lowering.flow import Flow
from zluda_trace.translate.lowering.function import storage
from zluda_trace.translate.lowering.ir import Value, bits, regroup, spell, structure_of
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.target import Target
from zluda_trace.translate.passes.blocks import Block, Routine
from zluda_trace.translate.passes.calls import word_count

NATIVE_UPDATES = ("add", "and", "or", "xor", "xchg", "min", "max", "umin", "umax", "uinc_wrap", "udec_wrap")
_ORDERINGS = {"acquire": "acquire", "release": "release", "acq_rel": "acq_rel", "sc": "seq_cst"}


@dataclass(frozen=True)
class Cell:
    """A variable of the generated code."""

    type: str
    slot: Value

    def get(self) -> Value:
        return self.slot.b.emit(self.type, 1, f"load {self.type}, {self.slot}")

    def set(self, value: Value | int) -> None:
        b = self.slot.b
        b.do(f"store {value if isinstance(value, Value) else b.const(self.type, value)}, {self.slot}")


class ScalarTarget(Target):
    stack_space = 0
    """The address space of `alloca`."""
    context: Sequence[str] = ()
    """Values, such as `ptr addrspace(1) %table`, that `begin_kernel` defines and every call passes on."""
    native_updates: Sequence[str] = NATIVE_UPDATES
    """The others become loops of compare-and-swap."""
    function_attributes = ""
    flow: "ScalarFlow"

    @property
    def stack_pointer(self) -> str:
        return f"ptr addrspace({self.stack_space})" if self.stack_space else "ptr"

    def make_flow(self, routine: Routine) -> Flow:
        return ScalarFlow(self, routine)

    def perform(self, op: Op) -> None:
        """Run an instruction's rule. A target may make a function of a long one."""
        op.run()

    def each(self, body: Callable[..., Value], rows: Sequence[Sequence[Value]]) -> list[Value]:
        """GPU compilers inline every call, and their time grows faster than the code."""
        counter = self.flow.cell("i32", 0)
        with self.flow.repeat() as again_if:
            now = counter.get()
            chosen = list(rows[0])
            for number, (before, row) in enumerate(pairwise(rows), 1):
                reached = now.uge(number)
                chosen = [
                    c if a.text == b.text else reached.select(b, c)
                    for a, b, c in zip(before, row, chosen, strict=True)
                ]
            result = body(*chosen)
            results = [Cell(result.type, self.flow.slot(result.type)) for _ in rows]
            for number, cell in enumerate(results):
                cell.set(now.ule(number).select(result, cell.get()))
            counter.set(now + 1)
            again_if(now.ult(len(rows) - 1))
        return [cell.get() for cell in results]

    @abstractmethod
    def begin_kernel(self) -> str:
        """Emit the kernel's prologue, and return its header: what stands between `define` and the brace."""

    @abstractmethod
    def end_thread(self) -> None:
        """`exit` in a device function. Lowering goes on in an open block."""

    @abstractmethod
    def reach(self, access: Access, use: Callable[[Value], list[Value]]) -> list[Value]:
        """Call `use` with an LLVM pointer to the access, and return what it gives.

        A target may branch and call it more than once, say once for each space of a generic address. For a
        local variable `flow.variable_slot` is the pointer: going through an integer would keep it out of
        registers.
        """

    @abstractmethod
    def sync_scope(self, scope: str) -> str:
        """Such as `syncscope("agent")`, or empty."""

    def load(self, access: Access) -> list[Value]:
        b, type = self.b, access.type

        def plain(pointer: Value) -> list[Value]:
            marks = ", !invariant.load !{}" if access.invariant else ""
            text = f"load {spell(type, access.count)}, {pointer}, align {access.size}{marks}"
            return _elements(b.emit(type, access.count, text))

        def ordered(pointer: Value) -> list[Value]:
            words = self.load_wide(access, pointer) if access.size > 8 else self.load_words(access, pointer)
            return regroup(words, bits(type))

        return self._guarded(access, ordered if _is_ordered(access) else plain, access.count)

    def store(self, access: Access, values: Sequence[Value]) -> None:
        def plain(pointer: Value) -> list[Value]:
            self.b.do(f"store {_vector(values)}, {pointer}, align {access.size}")
            return []

        def ordered(pointer: Value) -> list[Value]:
            (self.store_wide if access.size > 8 else self.store_words)(access, pointer, values)
            return []

        self._guarded(access, ordered if _is_ordered(access) else plain, 0)

    def load_wide(self, access: Access, pointer: Value) -> list[Value]:
        """An ordered load of more than LLVM's atomic ones take. A volatile vector is one instruction too, and
        passes by the caches that are not coherent."""
        count = access.size // 4
        text = f"load volatile {spell('i32', count)}, {pointer}, align {access.size}"
        whole = self.b.emit("i32", count, text)
        if access.order == "acquire":
            self.fence("acquire", access.scope)
        return _elements(whole)

    def store_wide(self, access: Access, pointer: Value, values: Sequence[Value]) -> None:
        if access.order == "release":
            self.fence("release", access.scope)
        self.b.do(f"store volatile {_vector(regroup(values, 32))}, {pointer}, align {access.size}")

    def load_words(self, access: Access, pointer: Value) -> list[Value]:
        return [
            self.b.emit(word, 1, f"load {kind} {word}, {at} {how}")
            for kind, word, at, how in self._words(access, pointer)
        ]

    def store_words(self, access: Access, pointer: Value, values: Sequence[Value]) -> None:
        parts = regroup(values, min(access.size * 8, 64))
        for part, (kind, _, at, how) in zip(parts, self._words(access, pointer), strict=True):
            self.b.do(f"store {kind} {part}, {at} {how}")

    def _words(self, access: Access, pointer: Value) -> list[tuple[str, str, Value, str]]:
        """An ordered access in pieces of 64 bits at most: the kind, type, pointer and ordering of each."""
        size = min(access.size, 8)
        kind, order = self.qualifiers(access)
        how = f"{order}, align {size}"
        return [(kind, f"i{size * 8}", self.advance(pointer, n), how) for n in range(0, access.size, size)]

    def qualifiers(self, access: Access) -> tuple[str, str]:
        """What an ordered `load` or `store` has before its operands, and after them."""
        scope = "sys" if access.order == "volatile" else access.scope
        return "atomic volatile", f"{self.sync_scope(scope)} {ordering(access)}"

    def advance(self, pointer: Value, offset: int) -> Value:
        return (
            self.b.emit(pointer.type, 1, f"getelementptr i8, {pointer}, i64 {offset}") if offset else pointer
        )

    def atomic(self, access: Access, update: Update) -> Value:
        return self._guarded(access, lambda pointer: [self.update(pointer, access, update)], 1)[0]

    def update(self, pointer: Value, access: Access, update: Update) -> Value:
        """Override this to give more updates, such as `add.f32`, an instruction of the machine's."""
        b, type = self.b, access.type
        scope, order = self.sync_scope(access.scope), ordering(access)
        if update.name in self.native_updates:
            return b.emit(type, 1, f"atomicrmw {update.name} {pointer}, {update.operands[0]} {scope} {order}")

        def exchange(expected: Value, new: Value) -> Value:
            failure = "acquire" if order in ("acquire", "acq_rel") else "monotonic"
            pair = b.emit(
                f"{{{type}, i1}}", 1, f"cmpxchg {pointer}, {expected}, {new} {scope} {order} {failure}"
            )
            return b.emit(type, 1, f"extractvalue {pair}, 0")

        if update.name == "cas":
            return exchange(*update.operands)
        how = f"{scope} monotonic, align {access.size}"
        seen = self.flow.cell(type, b.emit(type, 1, f"load atomic {type}, {pointer} {how}"))
        with self.flow.repeat() as again:
            old = seen.get()
            seen.set(exchange(old, update.combine(old, *update.operands)))
            again(seen.get().ne(old))
        return old

    def fence(self, order: str, scope: str) -> None:
        self.b.do(f"fence {self.sync_scope(scope)} {_ORDERINGS[order]}")

    def _guarded(self, access: Access, use: Callable[[Value], list[Value]], results: int) -> list[Value]:
        if access.where is None:
            return self.reach(access, use)
        zeros = [self.b.const(access.type, 0)] * results
        return self.b.either(access.where, lambda: self.reach(access, use), lambda: zeros)


def ordering(access: Access) -> str:
    """LLVM's name for the order of an atomic access."""
    return _ORDERINGS.get(access.order, "monotonic")


def _elements(vector: Value) -> list[Value]:
    if vector.lanes == 1:
        return [vector]
    return [vector.b.emit(vector.type, 1, f"extractelement {vector}, i32 {n}") for n in range(vector.lanes)]


def _vector(values: Sequence[Value]) -> Value:
    first = values[0]
    return first if len(values) == 1 else first.b.pack(first.type, len(values), values)


def _is_ordered(access: Access) -> bool:
    return access.order != "weak" and access.space in ("generic", "global", "shared")


class ScalarFlow(Flow):
    target: ScalarTarget

    def __init__(self, target: ScalarTarget, routine: Routine) -> None:
        super().__init__(target, routine)
        self._slots: dict[str | ptx.Variable, Value] = {}

    def slot(self, type: str, align: int = 0) -> Value:
        """A pointer to a new stack slot."""
        space = f", addrspace({self.target.stack_space})" if self.target.stack_space else ""
        name = self.b.alloca(type, (f", align {align}" if align else "") + space)
        return Value(self.b, self.target.stack_pointer, name)

    def cell(self, type: str, initial: Value | int) -> Cell:
        cell = Cell(type, self.slot(type))
        cell.set(initial)
        return cell

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Value], None]]:
        """A loop. Its body ends by calling what this yields with the condition for another iteration."""
        b, top, after = self.b, self.b.name("again"), self.b.name("done")
        b.do(f"br label %{top}")
        b.start(top)
        yield lambda condition: b.branch(condition, top, after)
        b.start(after)

    def variable_slot(self, variable: ptx.Variable) -> Value:
        """A pointer to a variable whose `plan.space_of` is `local`."""
        if variable not in self._slots:
            self._slots[variable] = self.slot(f"[{word_count([variable])} x i32]", max(variable.align, 4))
        return self._slots[variable]

    def _register_slot(self, register: ptx.Register) -> Value:
        if register.key not in self._slots:
            self._slots[register.key] = self.slot(storage(register))
        return self._slots[register.key]

    def fetch(self, register: ptx.Register) -> Value:
        return self.b.emit(storage(register), 1, f"load {storage(register)}, {self._register_slot(register)}")

    def keep(self, block: Block, register: ptx.Register, value: Value) -> None:
        self.b.do(f"store {value}, {self._register_slot(register)}")

    def call(self, callee: Routine, words: list[Value]) -> list[Value]:
        b, target, count = self.b, self.target, word_count(callee.results)
        arguments = ", ".join([*target.context, *map(str, words)])
        text = f"call {_returned(callee)} @{callee.symbol}({arguments})"
        if not count:
            b.do(text)
            return []
        result = b.emit(_returned(callee), 1, text)
        return [b.emit("i32", 1, f"extractvalue {result}, {n}") for n in range(count)]

    def perform(self, op: Op) -> None:
        self.target.perform(op)

    def emit(self) -> None:
        header = self.target.begin_kernel() if self.routine.function.is_kernel else self._begin_function()
        self.emit_blocks()
        self.target.unit.items[self.routine.symbol] = self.b.define(header)

    def emit_blocks(self) -> None:
        b, routine = self.b, self.routine
        for register in routine.registers_in(routine.blocks[0].live_in):
            self.keep(routine.blocks[0], register, self.zero(register))
        b.do(f"br label %{self.label(routine.blocks[0])}")
        for block in self.blocks():
            self.emit_block(block)

    def blocks(self) -> list[Block]:
        return self.routine.blocks

    def emit_block(self, block: Block) -> None:
        b = self.b
        b.start(self.label(block))
        self.lower_block(block)
        labels = [self.edge(block, successor) for successor in block.successors]
        if block.condition:
            b.branch(self.condition(block.condition), *labels)
        elif labels:
            b.do(f"br label %{labels[0]}")
        else:
            self.leave(block)

    def label(self, block: Block) -> str:
        return f"b{block.index}"

    def edge(self, block: Block, successor: Block) -> str:
        """The label that `block` jumps to on its way to `successor`."""
        return self.label(successor)

    def _begin_function(self) -> str:
        target, routine = self.target, self.routine
        words = [Value(self.b, "i32", f"%a{n}") for n in range(word_count(routine.params))]
        target.store_params(routine.params, words)
        params = ", ".join([*target.context, *map(str, words)])
        name = f"{_returned(routine)} @{routine.symbol}({params})"
        return f"internal {name} convergent nounwind {target.function_attributes}"

    def leave(self, block: Block) -> None:
        routine = self.routine
        if block.exits and not routine.function.is_kernel:
            self.target.end_thread()
        words = self.target.load_params(routine.results)
        self.b.do(f"ret {self.b.structure(words) if words else 'void'}")


def _returned(routine: Routine) -> str:
    count = word_count(routine.results)
    return structure_of(["i32"] * count) if count else "void"
