"""The code in a trace."""

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.replay.preflight.programs import ModuleCode
from zluda_trace.replay.sourcecode import SourceCode
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table
from zluda_trace.tracer.images.code import choose
from zluda_trace.tracer.images.errors import ImageError
from zluda_trace.tracer.importers.logged import SOURCE


def is_log(trace: Trace) -> bool:
    """A log is sent because the program failed, so the kernels that it never came to launch count too."""
    return bool(trace.meta.get("source") == SOURCE)


def recorded_code(trace: Trace, module: r.Module) -> ModuleCode:
    try:
        return ModuleCode(SourceCode(trace).indexed(module.id).text)
    except Untranslated as error:
        return ModuleCode("", _machine_kernels(trace, module) if is_log(trace) else (), str(error))


def placed_variables(trace: Trace, module: r.Module) -> frozenset[str]:
    variables = trace.find(r.Allocation, table(r.Allocation).c.module == module.id)
    return frozenset(variable.name for variable in variables if variable.name)


def _machine_kernels(trace: Trace, module: r.Module) -> list[str]:
    try:
        return [] if module.binary is None else list(choose(trace.image(module.binary)).outline.kernels)
    except ImageError:
        return []
