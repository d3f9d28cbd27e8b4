"""From a kernel to LLVM IR, and the reasons why that cannot be done. Nothing here loads LLVM.

plan = prepare(module, "saxpy")     # raises Untranslated, with every reason
text = lower(SomeTarget(plan))
"""

from zluda_trace.common import ptx
from zluda_trace.common.ptx.errors import Blocker, Untranslated
from zluda_trace.translate.lowering.dry_run import DryRunTarget
from zluda_trace.translate.lowering.rules import Unsupported
from zluda_trace.translate.lowering.target import Target
from zluda_trace.translate.passes.plan import Plan, make_plan


def prepare(module: ptx.Module, kernel: str, exact: bool = True, shared_in_global: bool = False) -> Plan:
    if kernel not in module.kernels:
        raise Untranslated(f"the module's PTX has no kernel {kernel}", *module.problems)
    plan = make_plan(module, module.kernels[kernel], shared_in_global)
    problems = [*plan.problems, *DryRunTarget(plan).blockers()]
    if problems:
        raise Untranslated(*sorted(dict.fromkeys(problems), key=lambda blocker: blocker.line or 0))
    plan.symbols.clear()  # The dry run asks for some, and which depends on what it has met before.
    plan.exact = exact
    return plan


def blockers(module: ptx.Module, kernel: str) -> list[Blocker]:
    """Every reason why no target can take `kernel`."""
    try:
        prepare(module, kernel)
    except Untranslated as error:
        return list(error.blockers)
    return []


def lower(target: Target) -> str:
    """Raises `Untranslated` if this target lacks something."""
    for routine in target.plan.routines.values():
        target.flow = target.make_flow(routine)
        try:
            target.flow.emit()
        except Unsupported as error:
            line = target.flow.line
            written = (i.text for i in routine.function.body.instructions if i.line == line)
            raise Untranslated(Blocker(str(error), line, next(written, ""))) from None
    return target.finish()
