"""One instruction, as its rule sees it.

Types given to these methods are PTX's. `f16`, `f32` and `f64` arrive as `half`, `float` and `double`, `pred`
as `i1`, and every other type, `bf16` and the packed ones included, as an integer of its width.
"""

from collections.abc import Iterable, Sequence

from zluda_trace.common import ptx
from zluda_trace.common.ptx.constants import bits_of
from zluda_trace.common.ptx.effects import order_of, space_of
from zluda_trace.translate.lowering.access import SCOPES, Access
from zluda_trace.translate.lowering.function import LLVM_TYPES, storage
from zluda_trace.translate.lowering.ir import Builder, Value, bits
from zluda_trace.translate.lowering.rules import Unsupported, find
from zluda_trace.translate.lowering.target import Target
from zluda_trace.translate.passes.liveness import CARRY

Source = ptx.Operand | Value


class Op:
    def __init__(
        self, target: Target, b: Builder, opcode: str, modifiers: tuple[str, ...], operands: Sequence[Source]
    ) -> None:
        self.target = target
        self.b = b
        self.opcode = opcode
        self.modifiers = modifiers
        self.operands = operands
        self.types = [modifier for modifier in modifiers if modifier in LLVM_TYPES]
        self.writes: list[tuple[ptx.Register, Value]] = []
        """Take effect when the rule has ended, so a rule may read and write in any order."""

    @property
    def type(self) -> str:
        """The last type in the instruction's name."""
        return self.types[-1]

    @property
    def signed(self) -> bool:
        return self.type[0] == "s"

    def has(self, *modifiers: str) -> bool:
        return any(modifier in self.modifiers for modifier in modifiers)

    def choice(self, among: Iterable[str] | str, default: str = "") -> str:
        """The first modifier that is `among` these, which may be written `a|b`."""
        choices = among.split("|") if isinstance(among, str) else list(among)
        return next((modifier for modifier in self.modifiers if modifier in choices), default)

    def operand(self, index: int) -> Source:
        if not -len(self.operands) <= index < len(self.operands):
            raise Unsupported("an operand is missing")
        return self.operands[index]

    def source(self, index: int, type: str | None = None) -> Value:
        return self.read(self.operand(index), type or self.type)

    def sources(self, count: int, type: str | None = None) -> list[Value]:
        """The operands after the destination, of which there must be `count`."""
        if len(self.operands) != count + 1:
            raise Unsupported(f"expected {count + 1} operands")
        return [self.read(operand, type or self.type) for operand in self.operands[1:]]

    def items(self, index: int, count: int | None = None) -> Sequence[Source]:
        """The elements of a `{...}` operand. Any other operand is its own only element."""
        operand = self.operand(index)
        items = operand.items if isinstance(operand, ptx.Vector) else (operand,)
        if count is not None and len(items) != count:
            raise Unsupported(f"expected {count} elements in operand {index + 1}")
        return items

    def integer(self, index: int) -> int:
        operand = self.operand(index)
        if not isinstance(operand, ptx.Immediate) or operand.kind != "int":
            raise Unsupported(f"operand {index + 1} must be an integer constant")
        return operand.value

    def access(self, index: int, type: str, count: int = 1, space: str | None = None) -> Access:
        """The access to an `[address]` operand, in the space, order and scope that the instruction names."""
        operand, space = self.operand(index), space or space_of(self.modifiers)
        if not isinstance(operand, ptx.Address) or operand.more:
            raise Unsupported("expected an address")
        base: Value | ptx.Variable
        if isinstance(operand.base, ptx.Variable):
            base = operand.base
            if space not in ("generic", base.space):
                raise Unsupported(f"{base.name} is not in the .{space} space")
            space = self.target.plan.space_of(base)
        elif operand.base is None:
            base = self.b.const("i64", 0)
        elif ptx.TYPE_BITS[operand.base.type] in (32, 64):
            base = self.target.flow.address(operand.base)
        else:
            raise Unsupported("an address must have 32 or 64 bits")
        order, scope = order_of(self.modifiers), self.choice(SCOPES, "gpu")
        return Access(space, base, operand.offset, type, count, order, scope, self.has("nc"))

    def base_of(self, access: Access) -> Value:
        """Its base as a number to compute with."""
        base = access.base
        return self.target.flow.plain(base) if isinstance(base, Value) else self.target.address_of(base)

    def read(self, operand: Source, type: str) -> Value:
        """A wider register is cut. `!p` is negated; a video instruction's sign and selector are the
        rule's."""
        wanted = LLVM_TYPES[type]
        if isinstance(operand, ptx.Register):
            value = self.target.flow.get(operand)
            if operand.negated and value.type == "i1":
                value = ~value
        elif isinstance(operand, ptx.Immediate):
            # NVIDIA's compiler does not convert a `0f` literal to a double, whatever the manual says.
            raw = operand.kind == "f32" and bits(wanted) == 64
            return self.b.from_bits(wanted, operand.value if raw else bits_of(operand, type))
        else:
            value = self._read_other(operand, bits(wanted))
        return convert(value, wanted)

    def _read_other(self, operand: Source, width: int) -> Value:
        if isinstance(operand, Value):
            return operand
        if isinstance(operand, ptx.Special):
            return self.target.special(operand.name)
        if isinstance(operand, ptx.VariableRef):
            return self.target.address_of(operand.variable) + operand.offset
        if isinstance(operand, ptx.FunctionRef):
            return self.target.symbol(operand.name)
        if isinstance(operand, ptx.Address) and isinstance(operand.base, ptx.Register):
            return self.target.flow.get(operand.base).as_int() + operand.offset
        if isinstance(operand, ptx.Vector) and (part := _part(operand, width)):
            return self.b.join([self.read(item, part) for item in operand.items])
        raise Unsupported("this kind of operand cannot be read here")

    def write(self, operand: Source, value: Value, signed: bool = False) -> None:
        """A wider register takes the value extended. `{a, b}` takes it in parts."""
        if isinstance(operand, ptx.Register):
            self.writes.append((operand, convert(value, storage(operand), signed)))
        elif isinstance(operand, ptx.Vector) and (part := _part(operand, value.bits)):
            for item, piece in zip(operand.items, value.split(ptx.TYPE_BITS[part]), strict=True):
                self.write(item, piece)
        elif isinstance(operand, ptx.Pair):
            raise Unsupported("this instruction has no second destination")
        elif not isinstance(operand, ptx.Sink):
            raise Unsupported("the destination must be a register")

    def write_pair(self, first: Value, second: Value) -> None:
        """To a destination `a` or `a|b`."""
        destination = self.operand(0)
        if isinstance(destination, ptx.Pair):
            self.write(destination.second, second)
            destination = destination.first
        self.write(destination, first)

    @property
    def carry(self) -> Value:
        """Only `addc`, `subc` and `madc` may read it, and only instructions with `.cc` set it."""
        return self.target.flow.get(CARRY)

    @carry.setter
    def carry(self, value: Value) -> None:
        self.writes.append((CARRY, value))

    def apply(self, name: str, *sources: Value) -> Value:
        """The result of another instruction, such as `add.rn.f16x2`, whose rule returns it."""
        opcode, *rest = name.split(".")
        other = Op(self.target, sources[0].b, opcode, tuple(rest), (ptx.Sink(), *sources))
        result = find(opcode, other.modifiers).meaning(other)
        if result is None:
            raise TypeError(f"the rule for {name} does not return its result")
        return result

    def run(self) -> None:
        result = find(self.opcode, self.modifiers).meaning(self)
        if result is not None:
            self.write(self.operand(0), result, bool(self.types) and self.types[0][0] == "s")


def convert(value: Value, type: str, signed: bool = False) -> Value:
    """The same bits, cut or extended if need be."""
    if value.type == type:
        return value
    if (value.type == "i1") != (type == "i1") and value.constant is None:
        raise Unsupported("a predicate and a number are mixed up")
    width = bits(type)
    return (value if value.bits == width else value.resize(width, signed)).bitcast(type)


def _part(vector: ptx.Vector, width: int) -> str | None:
    """The type of each element, if together they make `width` bits."""
    count = len(vector.items)
    return f"b{width // count}" if count and width / count in (8, 16, 32, 64, 128) else None
