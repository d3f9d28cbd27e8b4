"""Builds the stub libraries, and the audit library that has the loader take them for NVIDIA's.

A stub holds only its name; it gets its marshalling plan from the worker when it is first called. libcuda.so.1
also holds the code that all stubs share. NVRTC needs no GPU, so the program's own is used.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from zluda_trace.common.native import build_library, sources_in
from zluda_trace.executor.serve.protocol import Kind, c_header
from zluda_trace.tracer.api.description import NEWEST, Library, library
from zluda_trace.tracer.api.libraries import MATH_LIBRARIES
from zluda_trace.tracer.api.library_files import names_by_version
from zluda_trace.tracer.api.plan import MARSHAL_SOURCE, REGISTERS_SOURCE

SERVED = ("runtime", *MATH_LIBRARIES, "nvml", "nvjitlink", "nccl")
STUB_BYTES = 32

_STUBS = Path(__file__).with_name("stubs")
LOADER = Path(__file__).with_name("loader") / "linux"
_WITH_THE_DRIVER = ("driver", "nvml")
"""These have no symbol versions, and their files are named after the driver's release."""
_KINDS = {
    "__cudaRegisterFatBinary": Kind.REGISTER_BINARY,
    "__cudaRegisterFatBinaryEnd": Kind.REGISTER,
    "__cudaRegisterFunction": Kind.REGISTER_FUNCTION,
    "__cudaRegisterVar": Kind.REGISTER_VARIABLE,
    "__cudaRegisterHostVar": Kind.REGISTER,
    "__cudaRegisterManagedVar": Kind.REGISTER,
    "__cudaRegisterSurface": Kind.REGISTER,
    "__cudaRegisterTexture": Kind.REGISTER,
    "__cudaInitModule": Kind.USE_BINARY,
    "__cudaUnregisterFatBinary": Kind.UNREGISTER_BINARY,
    "__cudaPushCallConfiguration": Kind.PUSH,
    "__cudaPopCallConfiguration": Kind.POP,
}


class Stubs(NamedTuple):
    paths: dict[str, dict[int, Path]]
    """By library and CUDA version. Versions that have one file name are listed under the newest."""

    @property
    def driver(self) -> Path:
        return self.paths["driver"][NEWEST]

    @property
    def runtimes(self) -> dict[int, Path]:
        return self.paths["runtime"]

    @property
    def files(self) -> list[Path]:
        """The driver first, which the others need."""
        return [path for versions in self.paths.values() for path in versions.values()]

    @property
    def redirector(self) -> Path:
        """For Linux."""
        rows = []
        for name, versions in self.paths.items():
            for path in versions.values():
                stem, _, major, *_ = path.name.split(".")
                row = [stem, "" if name in _WITH_THE_DRIVER else major, str(path)]
                rows.append("{" + ", ".join(json.dumps(text, ensure_ascii=False) for text in row) + "},\n")
        return build_library(
            "libzluda-trace-redirect.so",
            [LOADER / "redirect.c"],
            flags=["-nostdlib", "-ffreestanding", "-fno-stack-protector"],
            generated={"stubs.inc": "".join(rows)},
        )

    @property
    def folder(self) -> Path:
        """On Linux, links to them all, for a program that looks for one as a file or links against it."""
        return _link(self.files, self.redirector.with_name("lib"))


def build_stubs() -> Stubs:
    shared = [*sources_in(_STUBS), MARSHAL_SOURCE, REGISTERS_SOURCE]
    driver = _build(library("driver"), NEWEST, shared, ["-ldl"])
    paths = {"driver": {NEWEST: driver}}
    for name in SERVED:
        newest = {file: cuda for cuda, file in reversed(names_by_version(name).items())}
        paths[name] = {
            cuda: _build(library(name), cuda, [], ["-Wl,--no-as-needed", str(driver)])
            for cuda in sorted(newest.values(), reverse=True)
        }
    return Stubs(paths)


def _link(newest_first: Iterable[Path], folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    for path in newest_first:
        for name in (path.name, path.name.rpartition(".")[0]):
            with suppress(FileExistsError):
                (folder / name).symlink_to(path)
    return folder


@cache
def driver_stub_offsets() -> dict[str, int]:
    """Where each export of libcuda.so.1 is, from its first."""
    return {name: index * STUB_BYTES for index, name in enumerate(_exports(library("driver")))}


def _exports(described: Library) -> list[str]:
    return [*described.exports(), *described.undeclared]


def _build(described: Library, cuda: int, sources: list[Path], flags: list[str]) -> Path:
    soname = names_by_version(described.name)[cuda]
    assert described.status
    broken = described.status.members[described.identity.broken]
    lines = ['#include "stub.h"', "stubs_begin"]
    for name in _exports(described):
        returns_text = described.returned(name) == "char const*"
        kind = _KINDS.get(name, Kind.RETURNS_TEXT if returns_text else Kind.PLAIN)
        lines.append(f"stub {name}, {0 if name in _KINDS else broken}, {cuda}, {kind:d}")
    version = "" if described.name in _WITH_THE_DRIVER else soname
    return build_library(
        soname,
        sources,
        flags=[*flags, f"-Wl,-soname,{soname},--version-script=exports.map,-z,nodelete"],
        generated={
            "stubs.S": "\n".join(lines) + "\n",
            "stub.h": (_STUBS / "stub.h").read_text(),
            "protocol.h": c_header(),
            "exports.map": f"{version} {{ global: cu*; __cu*; n[vc]*; __nv*; zluda_trace_*; local: *; }};",
        },
    )
