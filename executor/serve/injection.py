"""What the launcher puts into the program: the stubs, or on Linux their redirector and replace.js."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from zluda_trace.common.system.host import SYSTEM
from zluda_trace.common.system.linux.preloading import redirecting
from zluda_trace.executor.serve.build import LOADER, Stubs
from zluda_trace.tracer.api.description import NEWEST, library
from zluda_trace.tracer.api.libraries import MATH_LIBRARIES, RUNTIME_MARKS
from zluda_trace.tracer.errors import TracerError
from zluda_trace.tracer.images.symbols import function_symbols
from zluda_trace.tracer.launcher.program import Injection

_REPLACED = ("cudaGetDeviceProperties", "nvrtcGetCUBIN")
"""A module that defines one of these has work for replace.js, as has one with a library's mark."""
_FIRST_CALL = re.compile(r"\w+(Create(_v2|Generator|GeneratorHost)?|Plan(\dd|Many))|cublasInit")


class MathLibrary(NamedTuple):
    marks: list[str]
    """A program cannot use the library without one of these, so the linker has kept one."""
    names: list[str]
    paths: dict[int, Path]
    newest: Path


def _math_library(name: str, paths: dict[int, Path]) -> MathLibrary:
    names = list(library(name).exports())
    return MathLibrary(list(filter(_FIRST_CALL.fullmatch, names)), names, paths, paths[NEWEST])


def injection_for(stubs: Stubs, server_name: str) -> Injection:
    variables = {"ZLUDA_TRACE_SERVER": server_name}
    return Injection(variables, preload=stubs.files) if SYSTEM == "Windows" else _for_linux(stubs, variables)


def _for_linux(stubs: Stubs, variables: dict[str, str]) -> Injection:
    ours = stubs.files
    libraries = [_math_library(name, stubs.paths[name]) for name in MATH_LIBRARIES]
    marks = {mark for each in libraries for mark in each.marks}
    prefixes = [prefix for name in MATH_LIBRARIES for prefix in library(name).identity.prefixes]

    def needs_replacing(module: Path) -> bool:
        with suppress(OSError, TracerError):
            found = {} if module in ours else function_symbols(module, [*_REPLACED, *prefixes])
            return any(name.startswith(_REPLACED) or (name in marks and found[name].size) for name in found)
        return False

    constants = {
        "OURS": ours,
        "DRIVER": stubs.driver,
        "STUBS": stubs.runtimes,
        "RUNTIME_MARKS": RUNTIME_MARKS,
        "MATH_LIBRARIES": [each._asdict() for each in libraries],
    }
    script = "".join(
        f"const {name} = {json.dumps(value, default=str)};\n" for name, value in constants.items()
    )
    environment = redirecting(stubs.redirector, stubs.folder) | variables
    return Injection(
        environment, script + (LOADER / "replace.js").read_text(encoding="utf-8"), needs_replacing
    )
