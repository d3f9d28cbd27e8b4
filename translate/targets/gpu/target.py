"""Arguments, address spaces and faults, for every GPU target.

Shared and parameter addresses are offsets. A generic address carries its space in its top byte, which no
program address uses, so a generic access branches on that byte: but only to the spaces that the kernel ever
makes a generic address of. Global addresses go through the device's page table, unless the device maps them
or the code is not exact.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import ClassVar

import llvmlite.binding as llvm

from zluda_trace.common import ptx
from zluda_trace.common.ptx.errors import Blocker, Untranslated
from zluda_trace.translate.lowering.access import Access, Update
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.rules import Unsupported
from zluda_trace.translate.passes.plan import Plan
from zluda_trace.translate.targets.gpu import abi
from zluda_trace.translate.targets.gpu.convergence import recursive_functions
from zluda_trace.translate.targets.scalar import ScalarTarget

GLOBAL, SHARED = "ptr addrspace(1)", "ptr addrspace(3)"
MAX_THREADS = 1024
INTRINSICS = {
    "fma.rn.f16": "fma",
    **{f"{name}.f{bits}": f"{name}imumnum" for name in ("min", "max") for bits in (16, 32, 64)},
}

Use = Callable[[Value], list[Value]]


class GpuTarget(ScalarTarget):
    architectures: ClassVar[tuple[str, ...]] = ()
    """The values of `--arch` that it compiles for."""
    for_speed: ClassVar[bool] = False
    """Whether it makes the code that is not exact. Where none does, the exact target serves."""
    backend: ClassVar[str]
    """The device that runs its code."""
    triple: ClassVar[str]
    arguments_pointer: ClassVar[str]
    """The LLVM type of `%arguments`. `begin_kernel` defines that, and `%shared`."""
    table_pointer: ClassVar[str] = GLOBAL
    scopes: ClassVar[dict[str, str]]
    """LLVM's name for each scope but `sys`."""
    flat = False
    """See `abi.Kernel`."""
    code_suffix: ClassVar[str]
    assembly_suffix: ClassVar[str] = ""
    optimisation: ClassVar[int] = 2
    passes: ClassVar[list[str] | None] = None
    """llvmlite's names for the passes to run, or None for LLVM's own pipeline."""
    scheduled = False
    """See `schedule.py`."""
    max_shared_bytes: int
    max_local_bytes: int
    widest_atomic = 8
    has_dynamic_stack = True
    allocates = False
    block_multiple = 1
    """See `abi.Kernel`."""
    vectorises = False
    """The machine has instructions for pairs of floats."""
    own_shared_bytes = 0

    def __init__(self, plan: Plan, arch: str) -> None:
        super().__init__(plan)
        self.arch = arch
        self.context = [f"{self.arguments_pointer} %arguments", f"{SHARED} %shared"]
        self.max_threads = min(plan.kernel.signature.max_threads or MAX_THREADS, MAX_THREADS)
        self.recursive = recursive_functions(plan)
        self.notes: list[str] = []
        self._header = abi.header_start(plan.kernel.signature.param_bytes)
        self._writing = False

    def check_limits(self) -> None:
        """LLVM ends the process over these."""
        variables = [v for routine in self.plan.routines.values() for v in routine.function.body.variables]
        needs = {
            "shared memory": (self.own_shared_bytes + self.plan.shared_bytes, self.max_shared_bytes),
            "local memory": (sum(v.size for v in variables if v.space == "local"), self.max_local_bytes),
        }
        problems = [
            Blocker(
                f"the kernel needs {need} bytes of {what}, and {self.arch} has {limit}", self.plan.kernel.line
            )
            for what, (need, limit) in needs.items()
            if need > limit
        ]
        if problems:
            raise Untranslated(*problems)

    # From LLVM IR to code

    def machine(self) -> tuple[str, str]:
        """LLVM's processor and features."""
        return self.arch, ""

    @abstractmethod
    def code(self, module: llvm.ModuleRef, machine: llvm.TargetMachine) -> bytes:
        """The code, as the vendor's runtime takes it."""

    def assembly(self, module: llvm.ModuleRef, machine: llvm.TargetMachine) -> bytes:
        return str(machine.emit_assembly(module)).encode()

    def figures(self, code: bytes) -> dict[str, int]:
        """Registers and spills, where they are settled before the code is loaded."""
        return {}

    def finish(self) -> str:
        size = self._symbol_offset(len(self.plan.symbols))
        return f'target triple = "{self.triple}"\n%block = type [{size} x i8]\n\n{super().finish()}'

    # Arguments

    def field(self, name: str) -> Value:
        return self._argument(
            self._header + abi.HEADER_OFFSETS[name], "i64" if abi.HEADER[name] == "Q" else "i32"
        )

    def symbol_at(self, index: int) -> Value:
        return self._argument(self._symbol_offset(index), "i64")

    def _symbol_offset(self, index: int) -> int:
        return self._header + abi.HEADER_SIZE * self.flat + 8 * index

    def _argument(self, offset: int, type: str) -> Value:
        pointer = self.advance(self.base("param"), offset)
        return self.b.emit(type, 1, f"load {type}, {pointer}, !invariant.load !{{}}")

    # Addresses

    def define_shared(self, align: int) -> None:
        """Make `%shared` the start of the launch's dynamic shared memory."""
        self.unit.add("memory", f"@memory = external addrspace(3) global [0 x i8], align {align}")
        self.b.do(f"%shared = getelementptr i8, {SHARED} @memory, i32 0")

    def base(self, space: str) -> Value:
        if space == "param":
            return Value(self.b, self.arguments_pointer, "%arguments")
        return self.advance(Value(self.b, SHARED, "%shared"), self.own_shared_bytes)

    def local_pointer(self, variable: ptx.Variable) -> Value:
        return self.flow.variable_slot(variable)

    def local_address(self, pointer: Value) -> Value:
        return pointer.cast("ptrtoint", "i64")

    def allocate(self, size: Value, align: int) -> Value:
        if not self.has_dynamic_stack:
            return super().allocate(size, align)
        self.allocates = True
        space = f", addrspace({self.stack_space})" if self.stack_space else ""
        return self.local_address(
            self.b.emit(self.stack_pointer, 1, f"alloca i8, {size}, align {align}{space}")
        )

    def variable_address(self, variable: ptx.Variable) -> Value:
        return self.local_address(self.local_pointer(variable))

    def pointer(self, space: str, address: Value) -> Value:
        """To an address of any space but `generic`."""
        if space in ("global", "const"):
            return self.translated(address.resize(64)).cast("inttoptr", GLOBAL)
        if space == "local":
            return address.cast("inttoptr", self.stack_pointer)
        return self.offset_in(space, address)

    def offset_in(self, space: str, address: Value) -> Value:
        base = self.base(space)
        return self.b.emit(base.type, 1, f"getelementptr i8, {base}, {address.resize(32)}")

    def translated(self, address: Value) -> Value:
        """See `devices/gpu/table.py`."""
        if not self.plan.exact:
            return address
        b, table = self.b, self.field("page table").cast("inttoptr", self.table_pointer)
        area = (address >> abi.PAGE_BITS + abi.SLOT_BITS).resize(32) * (self.field("salt") & 0xFFFFFF)
        slot = ((address >> abi.PAGE_BITS).resize(32) + area) & (1 << abi.SLOT_BITS) - 1
        entry = b.emit(table.type, 1, f"getelementptr inbounds i8, {table}, {(slot << 3).resize(64)}")
        return address + b.emit("i64", 1, f"load i64, {entry}, !invariant.load !{{}}")

    def reach(self, access: Access, use: Use) -> list[Value]:
        space, base = access.space, access.base
        if isinstance(base, ptx.Variable) and space == "local":
            return use(self.advance(self.local_pointer(base), access.offset))
        address = base if isinstance(base, Value) else self.address_of(base)
        if space == "generic":
            return self.reach_generic(address.resize(64) + access.offset, use)
        if space in ("global", "const") and self.plan.exact:  # The offset may lead into another page.
            return use(self.pointer(space, address.resize(64) + access.offset))
        return use(self.advance(self.pointer(space, address), access.offset))

    def reach_generic(self, address: Value, use: Use) -> list[Value]:
        def among(spaces: list[str]) -> list[Value]:
            if not spaces:
                return use(self.pointer("global", address))
            return self.b.either(
                self.in_space(spaces[0], address),
                lambda: use(self.pointer(spaces[0], self.from_generic(spaces[0], address))),
                lambda: among(spaces[1:]),
            )

        spaces = [space for space in self.windows if space in self.plan.generic_spaces]
        return among([space for space in spaces if space != "param" or not self._writing])

    def load(self, access: Access) -> list[Value]:
        self._writing = access.order != "weak"
        return super().load(replace(access, invariant=True) if access.space in ("const", "param") else access)

    def store(self, access: Access, values: Sequence[Value]) -> None:
        self._writing = True
        super().store(access, values)

    def atomic(self, access: Access, update: Update) -> Value:
        if access.size > self.widest_atomic:
            raise Unsupported(f"{self.arch} has no atomic operations on {access.size * 8} bits")
        self._writing = True
        return super().atomic(access, update)

    def sync_scope(self, scope: str) -> str:
        return f'syncscope("{self.scopes[scope]}")' if scope in self.scopes else ""

    def exact(self, name: str, *operands: Value) -> Value | None:
        if name in INTRINSICS:
            return operands[0].b.intrinsic(INTRINSICS[name], *operands)
        if not name.endswith(".rn.f16x2"):
            return None
        b, operation = operands[0].b, name.partition(".")[0]
        pairs = [b.emit("half", 2, f"bitcast {operand} to <2 x half>") for operand in operands]
        result = b.intrinsic("fma", *pairs) if operation == "fma" else b.binary(f"f{operation}", *pairs)
        return b.emit("i32", 1, f"bitcast {result} to i32")

    # Faults

    def report(self, kind: int, line: Value) -> None:
        word = self.b.join([self.b.const("i32", kind), line])
        self.store(Access("global", self.symbol(abi.REPORT), 0, "i64", order="volatile"), [word])

    def trap(self) -> None:
        """The machine's own trap would take the process or the context with it."""
        has_reported = self.flow.routine.function.name in ("__assertfail", "malloc")
        if not has_reported:
            self.report(abi.TRAPPED, self.b.const("i32", self.flow.line))
        self.halt()

    @abstractmethod
    def halt(self) -> None:
        """Stop this thread, and any others, of a launch that has failed."""

    def service(self, name: str, arguments: Sequence[Value]) -> Value:
        raise Unsupported(f"{name} is not defined: the module was not joined with `services.ptx`")
