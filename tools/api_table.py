"""Make tracer/api/tables/ from the headers in NVIDIA's wheels. docs/api-description.md gives the commands.

    python -m tools.api_table CUDA13_FOLDER CUDA12_FOLDER CUDA11_FOLDER [LIBRARY...]

A table holds facts alone, one to a line, in tab-separated columns: a keyword, the CUDA versions that the line
is for (such as `13,12`, or `*` for all), a name, and then

    function  the returned type, the driver version that brought it or 0, and NAME:TYPE for each parameter
    struct    its size, and NAME:TYPE@OFFSET for each field (OFFSET.BIT+BITS for a bit field); so too `union`
    enum      its integer type, and NAME=VALUE for each member
    alias     the type that it stands for
    define    an integer
    export    nothing: the library exports it, and its declaration is not at hand

Types are read from left to right: `f32 const**` is a pointer to a pointer to const floats.
"""

import re
import subprocess
import sys
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from clang import cindex
from clang.cindex import Cursor, CursorKind, TypeKind
from elftools.elf.elffile import ELFFile

from zluda_trace.tracer.api.description import TABLES
from zluda_trace.tracer.api.libraries import CUDA_VERSIONS, LIBRARIES, base_of_versioned, library_of

Lines = dict[tuple[str, str], list[str]]
"""The further columns of each keyword and name."""

_PER_THREAD = "CUDA_API_PER_THREAD_DEFAULT_STREAM"
_RUNTIME = "cuda_runtime.h cuda_profiler_api.h"
_DRIVER = "cuda.h cudaProfiler.h"
# Each library's headers, once for each macro that changes what they declare.
SOURCES = {
    "driver": [(_DRIVER, ""), (_DRIVER, _PER_THREAD), (_DRIVER, "__CUDA_API_VERSION_INTERNAL")],
    "runtime": [(_RUNTIME, ""), (_RUNTIME, _PER_THREAD)],
    "cublas": [("cublas_v2.h cublasXt.h", ""), ("cublas.h", "")],
    "cublaslt": [("cublasLt.h", "")],
    "cufft": [("cufft.h cufftXt.h", "")],
    "cusparse": [("cusparse.h", "")],
    "curand": [("curand.h", "")],
    "cusolver": [("cusolverDn.h cusolverSp.h cusolverRf.h cusolverSp_LOWLEVEL_PREVIEW.h", "")],
    "cudnn": [("cudnn.h", "")],
    "nvrtc": [("nvrtc.h", "")],
    "nvjitlink": [("nvJitLink.h", "")],
    "nvml": [("nvml.h", ""), ("nvml.h", "NVML_NO_UNVERSIONED_FUNC_DEFS")],
    "nccl": [("nccl.h", "")],
    "nvtx": [("nvtx3/nvToolsExt.h nvtx3/nvToolsExtCuda.h nvtx3/nvToolsExtCudaRt.h", "NVTX_NO_IMPL")],
}
UNVERSIONED = ("driver", "cudnn", "nvml", "nvtx", "nvjitlink", "nccl")
"""One build of these serves programs of every version."""

_INTERNALS = Path(__file__).with_name("runtime_internals.h")
_INTEGER = re.compile(r"\(*(-?(?:0[xX][0-9a-fA-F]+|[1-9]\d*|0))[uUlL]*\)*")
_RECORDS = (CursorKind.STRUCT_DECL, CursorKind.UNION_DECL)
_SIGNED = (TypeKind.SCHAR, TypeKind.SHORT, TypeKind.INT, TypeKind.LONG, TypeKind.LONGLONG, TypeKind.WCHAR)


class Unit:
    """One parse of some headers."""

    def __init__(self, library: str, root: Path, headers: str, macro: str) -> None:
        self.library, self.root = library, root
        self.lines: Lines = {}
        self._names: dict[str, list[str]] = defaultdict(list)
        source = "".join(f'#include "{header}"\n' for header in headers.split())
        if library == "runtime":
            source += f'#include "{_INTERNALS}"\n'
        folders = [*root.glob("nvidia/*/include"), *_system_includes()]
        unit = cindex.Index.create().parse(
            "unit.cpp",
            [f"-D{macro or 'PLAIN'}", "-std=c++17", "-w", *(f"-I{folder}" for folder in folders)],
            [("unit.cpp", source)],
            cindex.TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD,
        )
        for problem in unit.diagnostics:
            if problem.severity >= cindex.Diagnostic.Fatal:
                raise SystemExit(f"{library}: {problem}")
        cursors = list(self._top_level(unit.cursor))
        for cursor in cursors:
            if cursor.kind == CursorKind.TYPEDEF_DECL:
                declaration = cursor.type.get_canonical().get_declaration()
                if declaration.kind in (*_RECORDS, CursorKind.ENUM_DECL):
                    self._names[declaration.get_usr()].append(cursor.spelling)
        for cursor in cursors:
            self._take(cursor)

    def _top_level(self, parent: Cursor) -> Iterator[Cursor]:
        for cursor in parent.get_children():
            if cursor.kind in (CursorKind.LINKAGE_SPEC, CursorKind.UNEXPOSED_DECL):
                yield from self._top_level(cursor)
            elif self._is_nvidias(cursor):
                yield cursor

    def _is_nvidias(self, cursor: Cursor) -> bool:
        file = cursor.location.file
        return bool(file) and file.name.startswith((str(self.root), str(_INTERNALS)))

    def _owns(self, name: str) -> bool:
        """Whether a type or a constant is named as this library's own."""
        lower = name.lower()
        if self.library == "driver":
            return name.startswith("CU")
        if self.library == "runtime":
            return name.startswith(("cuda", "CUDART"))
        return lower.startswith(LIBRARIES[self.library].prefixes[0].lower())

    def _take(self, cursor: Cursor) -> None:
        name = cursor.spelling
        if cursor.kind == CursorKind.FUNCTION_DECL:
            if library_of(name) == self.library and cursor.mangled_name == name:
                params = [
                    f"{param.spelling or f'arg{index}'}:{self._spell(param.type, decay=True)}"
                    for index, param in enumerate(cursor.get_arguments())
                ]
                self.lines.setdefault(("function", name), [self._spell(cursor.result_type), "0", *params])
        elif cursor.kind == CursorKind.MACRO_DEFINITION and self._owns(name):
            body = "".join(token.spelling for token in list(cursor.get_tokens())[1:])
            if found := _INTEGER.fullmatch(body):
                self.lines["define", name] = [str(int(found[1], 0))]
        elif cursor.kind in (CursorKind.TYPEDEF_DECL, CursorKind.ENUM_DECL) and self._owns(name):
            spelled = self._spell(cursor.type)
            if spelled != name and cursor.kind == CursorKind.TYPEDEF_DECL:
                self.lines["alias", name] = [spelled]

    def _spell(self, type_: cindex.Type, place: str = "", *, decay: bool = False) -> str:
        """`place` names a structure or an enum that has no name of its own."""
        canonical = type_.get_canonical()
        kind = canonical.kind
        if kind == TypeKind.RECORD:
            return self._record(canonical, place)
        if kind == TypeKind.ENUM:
            return self._enum(canonical.get_declaration(), place)
        if type_.kind == TypeKind.ELABORATED:
            return self._spell(type_.get_named_type(), place, decay=decay)
        if type_.kind == TypeKind.TYPEDEF:
            declaration = type_.get_declaration()
            meaning = self._spell(declaration.underlying_typedef_type, place, decay=decay)
            if not self._is_nvidias(declaration) or kind == TypeKind.CONSTANTARRAY:
                return meaning
            self.lines["alias", declaration.spelling] = [meaning]
            return str(declaration.spelling)
        if kind == TypeKind.POINTER:
            return self._pointer_to(type_.get_pointee(), place)
        if kind in (TypeKind.CONSTANTARRAY, TypeKind.INCOMPLETEARRAY):
            element = type_.get_array_element_type()
            if decay:
                return self._pointer_to(element, place, const=canonical.is_const_qualified())
            return f"{self._spell(element, place)}[{max(canonical.get_array_size(), 0)}]"
        if kind in (TypeKind.FLOAT, TypeKind.DOUBLE):
            return f"f{canonical.get_size() * 8}"
        plain = {TypeKind.VOID: "void", TypeKind.CHAR_S: "char", TypeKind.FUNCTIONPROTO: "code"}
        return plain.get(kind) or f"{'i' if kind in _SIGNED else 'u'}{canonical.get_size() * 8}"

    def _pointer_to(self, target: cindex.Type, place: str, *, const: bool = False) -> str:
        const = const or target.get_canonical().is_const_qualified()
        return self._spell(target, place) + (" const*" if const else "*")

    def _name(self, declaration: Cursor, place: str) -> str:
        if names := self._names.get(declaration.get_usr()):
            return min(names, key=len)
        return str(declaration.spelling) if declaration.spelling.isidentifier() else place

    def _enum(self, declaration: Cursor, place: str) -> str:
        name = self._name(declaration, place)
        members = [
            f"{member.spelling}={member.enum_value}"
            for member in declaration.get_children()
            if member.kind == CursorKind.ENUM_CONSTANT_DECL
        ]
        self.lines["enum", name] = [self._spell(declaration.enum_type), *members]
        return name

    def _record(self, type_: cindex.Type, place: str) -> str:
        declaration = type_.get_declaration()
        if declaration.spelling in ("__half", "__nv_bfloat16"):
            return "f16" if declaration.spelling == "__half" else "u16"
        if type_.get_size() < 0 or not self._is_nvidias(declaration):
            return f"?{declaration.spelling}"
        name = self._name(declaration, place)
        key = ("union" if declaration.kind == CursorKind.UNION_DECL else "struct", name)
        if key not in self.lines:
            self.lines[key] = [str(type_.get_size())]
            self.lines[key] += list(self._fields(type_, name, 0))
        return name

    def _fields(self, type_: cindex.Type, owner: str, start: int) -> Iterator[str]:
        for member in type_.get_fields():
            bit = start + member.get_field_offsetof()
            if member.spelling.isidentifier():
                where = str(bit // 8)
                if member.is_bitfield():
                    unit = member.type.get_size() * 8
                    where = f"{bit // unit * unit // 8}.{bit % unit}+{member.get_bitfield_width()}"
                yield f"{member.spelling}:{self._spell(member.type, f'{owner}.{member.spelling}')}@{where}"
            elif member.type.get_canonical().kind == TypeKind.RECORD:
                yield from self._fields(member.type.get_canonical(), owner, bit)


def _system_includes() -> list[str]:
    said = subprocess.run(["c++", "-xc++", "-E", "-v", "-"], input="", capture_output=True, text=True).stderr
    return said.partition("<...> search starts here:")[2].partition("End of")[0].split()


def _exports(library: str, root: Path) -> set[str]:
    found = set()
    for path in root.glob(f"nvidia/*/lib/{LIBRARIES[library].stem}.so.*"):
        with path.open("rb") as file:
            for symbol in ELFFile(file).get_section_by_name(".dynsym").iter_symbols():
                if symbol["st_shndx"] != "SHN_UNDEF" and symbol["st_info"]["type"] == "STT_FUNC":
                    found.add(symbol.name)
    return {name for name in found if library_of(name) == library}


def _describe(library: str, root: Path) -> Lines:
    lines: Lines = {}
    for headers, macro in SOURCES[library]:
        if not any(root.glob(f"nvidia/*/include/{headers.split()[0]}")):
            return {}
        lines = Unit(library, root, headers, macro).lines | lines
    exports = _exports(library, root)
    declared = {name: rest for (keyword, name), rest in lines.items() if keyword == "function"}
    twins = {base_of_versioned(name): rest for name, rest in declared.items()}
    for name in exports - set(declared):
        if twin := twins.get(base_of_versioned(name)):
            lines["function", name] = twin
        else:
            lines["export", name] = []
    if exports:
        lines = {key: rest for key, rest in lines.items() if key[0] != "function" or key[1] in exports}
    return lines


def _date_driver_exports(lines: Mapping[tuple[str, str], list[str]], roots: list[Path]) -> None:
    """cudaTypedefs.h has a type for each version of a function. They pair off with exports, newest first."""
    versions = defaultdict(set)
    for root in roots:
        for header in root.glob("nvidia/*/include/cuda*Typedefs.h"):
            for base, since, tail in re.findall(r"\*PFN_(\w+?)_v(\d{4,})(_pt\w\w)?\)", header.read_text()):
                versions[base, tail].add(int(since))
    for (base, tail), numbers in versions.items():
        names = [f"{base}{suffix}{tail}" for suffix in ("_v4", "_v3", "_v2", "")]
        declared = [name for name in names if ("function", name) in lines]
        for name, since in zip(declared, sorted(numbers, reverse=True), strict=False):
            lines["function", name][1] = str(since)


def _graphics_exports(root: Path) -> Lines:
    """The driver's functions for OpenGL, EGL and VDPAU, whose headers need those of the three."""
    headers = [path for api in ("GL", "EGL", "VDPAU") for path in root.glob(f"nvidia/*/include/cuda{api}.h")]
    text = "".join(path.read_text() for path in headers)
    names = re.findall(r"CUDAAPI (cu\w+)\(", text) + re.findall(r"\bcu\w+_v2\b", text)
    return {("export", name): [] for name in names}


def _merge(library: str, described: list[Lines]) -> Iterator[tuple[str, str, str, list[str]]]:
    """`described` is in the order of `CUDA_VERSIONS`. Versions that agree share the newest one's line."""
    for key in sorted({key for lines in described for key in lines}):
        keyword, name = key
        found = {
            cuda: lines[key] for cuda, lines in zip(CUDA_VERSIONS, described, strict=True) if key in lines
        }
        newest = next(iter(found.values()))
        if keyword == "enum" and len(found) > 1:
            members: dict[str, str] = {}
            for member in (member for columns in found.values() for member in columns[1:]):
                members.setdefault(member.partition("=")[0], member)
            yield keyword, "*", name, [newest[0], *members.values()]
            continue
        alike: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for cuda, columns in found.items():
            alike[tuple(column.rpartition(":")[2] for column in columns)].append(cuda)
        if library in UNVERSIONED or (
            len(alike) == 1 and (keyword == "define" or len(found) == len(described))
        ):
            yield keyword, "*", name, newest
        else:
            for versions in alike.values():
                yield keyword, ",".join(map(str, versions)), name, found[versions[0]]


def main(*arguments: str) -> None:
    roots = [Path(folder).resolve() for folder in arguments[: len(CUDA_VERSIONS)]]
    for library in arguments[len(roots) :] or LIBRARIES:
        described = [_describe(library, root) for root in roots]
        if library == "driver":
            _date_driver_exports(ChainMap(*described), roots)
            described[0] |= _graphics_exports(roots[0])
        rows = ("\t".join([*head, *rest]) + "\n" for *head, rest in _merge(library, described))
        (TABLES / f"{library}.tsv").write_text("".join(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
