"""From what a user gives, on the command line or in Python, to `Options`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from zluda_trace.replay.analysis.elements import dtype_named
from zluda_trace.replay.compare.outputs import Criteria
from zluda_trace.replay.engine.options import Options, choose_device
from zluda_trace.replay.engine.stored_options import options_of
from zluda_trace.replay.sourcecode import read_patches
from zluda_trace.tracer.format.reader import Trace


def given_options(
    base: Options | Trace | None = None,
    trace: Trace | None = None,
    *,
    backend: str | None = None,
    driver: Path | None = None,
    translate: bool = False,
    patch: Sequence[Path] | None = None,
    device: int | None = None,
    timeout: float | None = None,
    exact: bool = False,
    tolerance: float | None = None,
    dtype: str | None = None,
) -> Options:
    """Each takes the place of its like in `base`, which may be a result. A patch is for `trace`."""
    options = (options_of(base) if isinstance(base, Trace) else base) or Options()
    chosen = options.device
    if driver or translate or backend not in (None, chosen.backend):
        chosen = choose_device(backend or "auto", 0, driver, translate)
    criteria = Criteria(exact, tolerance) if exact or tolerance is not None else options.criteria
    return replace(
        options,
        device=chosen if device is None else replace(chosen, ordinal=device),
        criteria=replace(criteria, dtype=dtype_named(dtype) if dtype else options.criteria.dtype),
        patch=(trace and read_patches(patch, trace)) or options.patch,
        timeout=options.timeout if timeout is None else timeout,
    )
