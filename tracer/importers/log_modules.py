"""The modules, kernels and launches of a ZLUDA log.

The tracer numbers each load, whether it succeeds or not, and saves each of its images under that number.
"""

import re
from collections import defaultdict
from functools import cached_property
from typing import Any

from zluda_trace.common.ptx.outline import PtxOutline
from zluda_trace.tracer.api.loading import loads_code
from zluda_trace.tracer.api.model import base_name
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.writer import TraceWriter
from zluda_trace.tracer.images.demangle import demangle
from zluda_trace.tracer.importers.log_files import MODULE_FILE, Log
from zluda_trace.tracer.importers.log_lines import LoggedCall
from zluda_trace.tracer.importers.logged import struct_fields

_LOOK_UPS = ("cuModuleGetFunction", "cuLibraryGetKernel")
_ALIASES = ("cuLibraryGetModule", "cuKernelGetFunction")
_LAUNCHES = ("cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel")
_SHAPE = (*(f"{part}Dim{axis}" for part in ("grid", "block") for axis in "XYZ"), "sharedMemBytes")
_COOPERATIVE = re.compile(r"_COOPERATIVE = [1-9]")
_CLUSTER = re.compile(r"ATTRIBUTE_CLUSTER_DIMENSION = \{ x: (\d{1,10}), y: (\d{1,10}), z: (\d{1,10}) \}")
_ERROR_BYTES = 1 << 20
_EMPTY_ERRORS = ("", "(0:0)")


class LogModules:
    """Follows handles from the loading of a module to the launch of a kernel."""

    def __init__(self, log: Log, writer: TraceWriter) -> None:
        self._log, self._writer = log, writer
        self._loads = 0
        self._handles: dict[str, int] = {}
        """A module's number in the log's file names, or a kernel's id."""
        self._modules: dict[int | None, int] = {}
        """The id of each number."""
        self._kernels: dict[tuple[int, str], int] = {}
        self._files: defaultdict[tuple[int | None, str], list[str]] = defaultdict(list)
        for name in sorted(log.files):
            if found := MODULE_FILE.fullmatch(name):
                self._files[int(found[1]), found[2]].append(name)
        self._saved = sorted({number for number, _ in self._files if number is not None})

    def follow(
        self, call: int, logged: LoggedCall, fields: list[tuple[str, str]], *, succeeded: bool
    ) -> None:
        name, values = base_name(logged.name), [text for _, text in fields]
        saved = next(filter(None, map(MODULE_FILE.search, logged.remarks)), None)
        if saved or loads_code(logged.name):
            self._loads = int(saved[1]) if saved else self._loads + 1
            self._module(self._loads, call)
            if handle := dict(fields).get("result") or next(iter(values), None):
                self._handles[f"module {handle}"] = self._loads
        elif name in _LOOK_UPS and len(values) == 3:
            kernel = self._kernel(self._handles.get(f"module {values[1]}"), values[2].strip('"'))
            self._handles |= {f"kernel {values[0]}": kernel} if succeeded else {}
        elif name in _ALIASES and len(values) == 2 and succeeded:
            kind = "module" if name == _ALIASES[0] else "kernel"
            if (known := self._handles.get(f"{kind} {values[1]}")) is not None:
                self._handles[f"{kind} {values[0]}"] = known
        elif name in _LAUNCHES and succeeded:
            self._launch(call, dict(fields), cooperative=name == _LAUNCHES[-1])

    def add_other_modules(self) -> None:
        """A call is logged when it returns, so the load that killed a program has files and no line."""
        for number in self._saved:
            self._module(number)

    def compiler_errors(self, most: int) -> list[str]:
        notes = []
        for name in [name for number in self._saved for name in self._files[number, "log"]][:most]:
            errors = self._errors_in(name)
            more = f", and {len(errors) - 3} more" if len(errors) > 3 else ""
            notes.append(
                f"ZLUDA's compiler, in {name}: {'; '.join(error[:200] for error in errors[:3])}{more}"
            )
        return notes

    def _errors_in(self, name: str) -> list[str]:
        lines = self._log.read(name)[:_ERROR_BYTES].decode("utf-8-sig", "replace").splitlines()
        return [line for line in dict.fromkeys(map(str.strip, lines)) if line not in _EMPTY_ERRORS]

    def _launch(self, call: int, fields: dict[str, str], *, cooperative: bool) -> None:
        fields |= struct_fields(fields.get("config", ""))
        shape: Any = [
            int(text) if re.fullmatch(r"[0-9]{1,10}", text := fields.get(n, "")) else 0 for n in _SHAPE
        ]
        given = fields.get("attrs", "")
        attributes: r.Json = {"cooperative": True} if cooperative or _COOPERATIVE.search(given) else {}
        if cluster := _CLUSTER.search(given):
            attributes["cluster"] = [*map(int, cluster.groups())]
        handle = fields.get("f", "?")
        kernel = self._handles.get(f"kernel {handle}") or self._kernel(None, f"(function {handle})")
        launch = r.Launch._make((0, kernel, *shape, b"", attributes or None))
        self._writer.add_launch(
            r.Step(self._writer.next_id(r.Step), call, 1, "launch", captured=False), launch
        )

    def _kernel(self, number: int | None, name: str) -> int:
        module = self._module(self._module_of_kernel.get(name) if number is None else number)
        if (module, name) not in self._kernels:
            self._kernels[module, name] = self._writer.next_id(r.Kernel)
            self._writer.put(r.Kernel(self._kernels[module, name], module, name, demangle(name), []))
        return self._kernels[module, name]

    def _module(self, number: int | None, call: int | None = None) -> int:
        if number not in self._modules:
            ptx = binary = None
            detail: r.Json
            if chosen := self._chosen_ptx(number):
                ptx, detail = self._writer.add_image("ptx", chosen[1]), {"origin": chosen[0]}
            elif cubins := self._files[number, "elf"]:
                binary = self._writer.add_image("cubin", self._log.read(cubins[-1]))
                detail = {"origin": cubins[-1], "note": "the log has only machine code for the module"}
            else:
                detail = {"note": "the log came without the module's file"}
            logs = [chosen[0].removesuffix("ptx") + "log"] if chosen else self._files[number, "log"]
            errors = [error for log in logs if log in self._log.files for error in self._errors_in(log)]
            detail |= {"refused": errors} if errors else {}
            self._modules[number] = self._writer.next_id(r.Module)
            self._writer.put(r.Module(self._modules[number], 1, 0, call, binary, ptx, detail))
        return self._modules[number]

    def _chosen_ptx(self, number: int | None) -> tuple[str, bytes] | None:
        """The file's name, and its text. ZLUDA runs the last that parses, or else that with fewest errors."""

        def errors(name: str) -> int:
            log = name.removesuffix("ptx") + "log"
            return 1 + len(self._errors_in(log)) if log in self._log.files else 0

        name = min(reversed(self._files[number, "ptx"]), key=errors, default=None)
        return (name, self._log.read(name).rstrip(b"\0")) if name else None

    @cached_property
    def _module_of_kernel(self) -> dict[str, int]:
        """The module of each kernel, for a look-up whose handle the log does not explain."""
        return {
            kernel: number
            for number in self._saved
            if (chosen := self._chosen_ptx(number))
            for kernel in PtxOutline(chosen[1]).kernels
        }
