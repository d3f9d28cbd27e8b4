"""A replay's options as its result keeps them, and as a command line."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from zluda_trace.replay.analysis.elements import dtype_named
from zluda_trace.replay.compare.outputs import Criteria
from zluda_trace.replay.engine.options import DEFAULT_TIMEOUT, Options
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.records import Json
from zluda_trace.translate.devices import BACKENDS, DeviceChoice

UNNAMED_DRIVER = Path("/dev/null/libcuda.so")
"""Stands for the `--driver` of a result, which does not keep its path. No file can have this name."""

Value = TypeVar("Value")


def as_meta(options: Options) -> Json:
    return {
        "criteria": asdict(options.criteria),
        "chained": options.chained,
        "patch": options.patch,
        "translate": options.device.translate,
        "foreign": options.device.driver is not None,
        "ordinal": options.device.ordinal,
        "repeat": options.repeat,
        "poison": options.poison,
        "timeout": options.timeout,
        "first_call": options.first_call,
        "last_call": options.last_call,
        "only": options.kernel,
    }


def options_of(result: Trace) -> Options | None:
    """What made a result. None if it comes from comparing two recordings."""
    meta = result.meta
    if meta.get("recording"):
        return None
    with result.reading():
        criteria: Json = _typed(meta, "criteria", dict) or {}
        tolerance, dtype = _typed(criteria, "tolerance", float), _typed(criteria, "dtype", str)
        timeout = _typed(meta, "timeout", float) or DEFAULT_TIMEOUT
        if not (0 <= (tolerance or 0) < math.inf and 0 < timeout < math.inf):
            raise ValueError("its tolerance or its time limit is impossible")
        patch = _typed(meta, "patch", str)
        return Options(
            DeviceChoice(
                meta["backend"] if meta.get("backend") in BACKENDS else "auto",
                max(0, _typed(meta, "ordinal", int) or 0),
                UNNAMED_DRIVER if meta.get("foreign") else None,
                bool(meta.get("translate")),
            ),
            Criteria(bool(criteria.get("exact")), tolerance, dtype and dtype_named(dtype)),
            first_call=_typed(meta, "first_call", int) or 1,
            last_call=_typed(meta, "last_call", int),
            kernel=_typed(meta, "only", str),
            chained=bool(meta.get("chained")),
            patch=patch and patch.encode(errors="replace").decode(),
            timeout=timeout,
            repeat=max(1, _typed(meta, "repeat", int) or 1),
            poison=bool(meta.get("poison")),
        )


def launch_arguments(options: Options, patch_file: str) -> list[str]:
    """The options that say how a launch is run and judged, which `replay` and `explain` both take."""
    device, criteria = options.device, options.criteria
    return _arguments(
        backend=device.backend,
        device=device.ordinal or None,
        driver=device.driver and "PATH/TO/libcuda.so",
        translate=device.translate,
        patch=patch_file if options.patch else None,
        exact=criteria.exact,
        tolerance=criteria.tolerance,
        dtype=criteria.dtype,
        timeout=None if options.timeout == DEFAULT_TIMEOUT else options.timeout,
    )


def replay_arguments(options: Options, patch_file: str) -> list[str]:
    limited = options.first_call > 1 or options.last_call is not None
    return launch_arguments(options, patch_file) + _arguments(
        calls=f"{options.first_call}:{options.last_call or ''}" if limited else None,
        kernel=options.kernel,
        chained=options.chained,
        repeat=options.repeat if options.repeat > 1 else None,
        poison=options.poison,
    )


def _arguments(**values: object) -> list[str]:
    given = {name: value for name, value in values.items() if value is not None and value is not False}
    return [
        word for name, value in given.items() for word in (f"--{name}", *[str(value)] * (value is not True))
    ]


def _typed(values: Json, key: str, kind: type[Value]) -> Value | None:
    value: Any = values.get(key)
    if kind is float and type(value) is int:
        value = float(value)
    if value is not None and type(value) is not kind:
        raise TypeError(f"its {key} is not a {kind.__name__}")
    typed: Value | None = value
    return typed
