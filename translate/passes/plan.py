"""Run the passes over all that a kernel reaches, and lay out what its functions share."""

import re
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import or_

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import (
    Effect,
    addresses_of,
    callee_of,
    effects_of,
    has,
    space_of,
    spaces_of,
)
from zluda_trace.common.ptx.errors import Blocker
from zluda_trace.translate.passes.blocks import Routine, build_blocks
from zluda_trace.translate.passes.calls import MAX_PARAMETER_BYTES, in_memory, pass_in_memory
from zluda_trace.translate.passes.expansions import cluster_barrier, warpgroup
from zluda_trace.translate.passes.expansions.code import RESERVED_SHARED
from zluda_trace.translate.passes.expansions.expand import expand
from zluda_trace.translate.passes.fuse import fuse
from zluda_trace.translate.passes.guards import expand_guards
from zluda_trace.translate.passes.indirect import resolve_indirect
from zluda_trace.translate.passes.liveness import find_liveness
from zluda_trace.translate.passes.old_targets import spell_out_flushing
from zluda_trace.translate.passes.rewrite import Names

MAX_INSTRUCTIONS = 1_000_000
"""In all the functions that one kernel reaches."""
_CLUSTER_USE = re.compile(r"%n?cluster|%is_explicit_cluster|mapa|getctarank|barrier\.cluster|multicast::")


@dataclass(eq=False)
class Plan:
    module: ptx.Module
    kernel: ptx.Function
    reach: ptx.Reach
    routines: dict[str, Routine] = field(default_factory=dict)
    """By PTX name, the kernel first. Its `symbol` is `kernel`."""
    shared: dict[ptx.Variable, int] = field(default_factory=dict)
    """The offset of each shared variable. Those of unknown length are at `shared_bytes`."""
    shared_bytes: int = 0
    """Where dynamic shared memory starts."""
    symbols: list[str] = field(default_factory=list)
    """What the code needs from `SymbolTable.packed`. It grows during lowering, so keep it with the compiled
    code."""
    problems: list[Blocker] = field(default_factory=list)
    exact: bool = True
    """False asks a GPU target for speed: pointers are the device's own, and results are only within the
    bounds that PTX states."""
    shared_in_global: bool = False
    """See `targets/gpu/shared_in_global.py`."""
    whole_waves: bool = False
    """Whether the code may count on blocks that fill their last wave."""
    _called_effects: dict[str, Effect] = field(default_factory=lambda: {"": Effect.NONE})

    def symbol_index(self, name: str) -> int:
        if name not in self.symbols:
            self.symbols.append(name)
        return self.symbols.index(name)

    def symbol_name(self, variable: ptx.Variable) -> str:
        if self.module.variables.get(variable.name) == variable:
            return variable.name
        owner = next(f for f in self.reach.functions if variable in f.body.variables)
        return f"{owner.name}/{variable.name}"

    def space_of(self, variable: ptx.Variable) -> str:
        """Only the kernel's own parameters are in `param`. All others are `local`."""
        if variable.space == "param" and id(variable) not in self._kernel_params:
            return "local"
        return variable.space

    def offset_of(self, variable: ptx.Variable) -> int | None:
        """Its address in its own space, for shared variables and the kernel's parameters."""
        return variable.offset if self.space_of(variable) == "param" else self.shared.get(variable)

    def spaces_read(self, instruction: ptx.Instruction) -> set[str]:
        return self._spaces(instruction, -1) if has(instruction, Effect.LOAD) else set()

    def spaces_written(self, instruction: ptx.Instruction) -> set[str]:
        return self._spaces(instruction, 0) if has(instruction, Effect.STORE) else set()

    def _spaces(self, instruction: ptx.Instruction, end: int) -> set[str]:
        space = spaces_of(instruction.modifiers)[end]
        if space != "generic":
            return {space}
        if has(instruction, Effect.IMAGE):
            return {"global"}
        bases = [address.base for address in addresses_of(instruction)]
        named = {self.space_of(base) for base in bases if isinstance(base, ptx.Variable)}
        return named or {"global", *self.generic_spaces}

    def called_effects(self, instruction: ptx.Instruction) -> Effect:
        """Those of the function that it calls, if any, and of all that this can call."""
        name = callee_of(instruction)
        if name not in self._called_effects:
            reached = ptx.reach(self.module, self.module.functions[name]).instructions
            each = {effects_of(i.opcode, i.modifiers) for i in reached}
            self._called_effects[name] = reduce(or_, each, Effect.NONE)
        return self._called_effects[name]

    @cached_property
    def sees_clusters(self) -> bool:
        """Whether it matters that blocks run in the clusters that were asked for."""
        return any(_CLUSTER_USE.search(f.code, f.body_start - f.start) for f in self.reach.functions)

    @cached_property
    def generic_spaces(self) -> set[str]:
        """Those that the kernel ever makes a generic address of."""
        found = set()
        for instruction in (i for routine in self.routines.values() for i in routine.instructions):
            if instruction.opcode == "cvta" and "to" not in instruction.modifiers:
                named = [o.variable for o in instruction.operands if isinstance(o, ptx.VariableRef)]
                found.add(self.space_of(named[0]) if named else space_of(instruction.modifiers))
        return found

    @cached_property
    def callees(self) -> dict[str, set[str]]:
        """The routines that each routine calls directly, all by name."""
        routines = self.routines
        return {name: set(map(callee_of, routines[name].instructions)) & set(routines) for name in routines}

    @cached_property
    def _kernel_params(self) -> set[int]:
        return {id(param) for param in self.kernel.signature.params}


def make_plan(module: ptx.Module, kernel: ptx.Function, shared_in_global: bool = False) -> Plan:
    reach = ptx.reach(module, kernel)
    plan = Plan(module, kernel, reach, problems=list(reach.problems), shared_in_global=shared_in_global)
    if module.address_size != 64:
        plan.problems.append(Blocker(f"addresses of {module.address_size} bits are not supported"))
    if sum(len(function.body.statements) for function in reach.functions) > MAX_INSTRUCTIONS:
        plan.problems.append(
            Blocker(f"the kernel has more than {MAX_INSTRUCTIONS} instructions", kernel.line)
        )
        return plan
    if any(not function.body.statements and function.body.problems for function in reach.functions):
        return plan
    for number, function in enumerate(reach.functions):
        if function.defined and (function is kernel or not function.is_kernel):
            plan.routines[function.name] = _routine(
                plan, function, f"function{number}" if number else "kernel"
            )
    _lay_out_shared(plan)
    return plan


def _routine(plan: Plan, function: ptx.Function, symbol: str) -> Routine:
    names = Names()
    statements = resolve_indirect(function, plan.reach, names)
    statements = spell_out_flushing(plan.module, statements)
    statements = expand(statements, names, plan.problems)
    if plan.shared_in_global:
        statements = cluster_barrier.emulate(function, statements, plan.reach, names)
    if function.is_kernel:
        statements = warpgroup.prologue(plan.reach, names) + statements
    statements = pass_in_memory(function, statements, names)
    statements = expand_guards(statements, names)
    routine = Routine(function, symbol, build_blocks(statements, plan.problems))
    find_liveness(routine)
    fuse(routine, names)
    signature = function.signature
    if not function.is_kernel:
        routine.params, routine.results = in_memory(signature.params), in_memory(signature.results)
    if "blocksareclusters" in signature.directives:
        plan.problems.append(
            Blocker("a grid that counts clusters (.blocksareclusters) is not supported", function.line)
        )
    if sum(variable.size for variable in (*signature.params, *signature.results)) > MAX_PARAMETER_BYTES:
        plan.problems.append(
            Blocker(f"the parameters take more than {MAX_PARAMETER_BYTES} bytes", function.line)
        )
    return routine


def _lay_out_shared(plan: Plan) -> None:
    variables = [variable for variable in plan.reach.variables if variable.space == "shared"]
    asks = any("%reserved_smem" in function.text for function in plan.reach.functions)
    if asks or warpgroup.first_commit(plan.reach):
        variables.append(RESERVED_SHARED)
    if plan.shared_in_global and cluster_barrier.first_barrier(plan.reach):
        variables.append(cluster_barrier.CLUSTER_STATE)
    for variable in sorted(variables, key=lambda variable: (not variable.size, variable.line)):
        plan.shared_bytes += -plan.shared_bytes % (
            variable.align if variable.size else max(variable.align, 16)
        )
        plan.shared[variable] = plan.shared_bytes
        plan.shared_bytes += variable.size
    plan.shared |= {variable: plan.shared_bytes for variable in variables if not variable.size}
