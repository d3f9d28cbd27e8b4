"""What the headers do not say. overlays/ has a file for each library, of lines like these:

    cuMemAlloc{,Pitch}     role=allocate
    cuDeviceGetName        name=out[len]
    cuLaunchKernelEx       config.attrs=in[config.numAttrs]  kernelParams,extra=opaque
    cublas?gemm            alpha,beta=either
    handle CUdevice CUdevice
    sizes scalar 4 CUDA_R_64F=8 CUDA_C_64F=16

A line begins with a glob, with `{a,b}` for choices, on a function's export or its base name. Each clause is
NAMES=MEANING, where the names are globs on parameters, or paths to a pointer behind one (`config.attrs`,
`*pStr`). A clause that names nothing in a function passes it over, and a later line overrides an earlier one.

    in, out, inout      host memory that is stored; `always` is `out`, stored also when the call fails
    either, either-out  it may be on the device, and is stored if the host can read it; also either-inout
    ...[A*B]            so many elements: numbers, parameters, `*count`, `config.numAttrs`, or `scalar(type)`
                        for a look-up in a `sizes` line, whose first number is the default
    NAME.*=in[A]        of an array of pointers: the eight bytes behind each one that the host can read
    device, opaque      a device address; host memory that is not stored
    names(GLOB)         an integer whose values or bits are these constants, or the members of this enum
    role=ROLE           one of `model.ROLES`

`handle TYPE KIND` makes a typedef of an integer or of `void*` a handle. With no clause, signature.py infers.
"""

import re
from fnmatch import translate
from pathlib import Path
from typing import NamedTuple

OVERLAYS = Path(__file__).with_name("overlays")

_CHOICE = re.compile(r"\{([^{}]*)\}")


class Clause(NamedTuple):
    names: tuple[str, ...]
    meaning: str


class Rule(NamedTuple):
    functions: re.Pattern[str]
    clauses: list[Clause]


class Overlay:
    def __init__(self, text: str) -> None:
        self.rules: list[Rule] = []
        self.handles: dict[str, str] = {}
        self.sizes: dict[str, tuple[int, dict[str, int]]] = {}
        for line in text.splitlines():
            match line.partition("#")[0].split():
                case ["handle", name, kind]:
                    self.handles[name] = kind
                case ["sizes", name, default, *entries]:
                    pairs = (entry.split("=") for entry in entries)
                    self.sizes[name] = (
                        int(default),
                        {n: int(size) for key, size in pairs for n in expand(key)},
                    )
                case [functions, *clauses]:
                    pattern = re.compile("|".join(map(translate, expand(functions))))
                    sides = (clause.split("=") for clause in clauses)
                    self.rules.append(Rule(pattern, [Clause(tuple(n.split(",")), m) for n, m in sides]))

    @classmethod
    def of(cls, library: str) -> "Overlay":
        return cls((OVERLAYS / f"{library}.txt").read_text())

    def clauses(self, export: str, base: str) -> list[Clause]:
        return [
            clause
            for rule in self.rules
            if rule.functions.match(base) or rule.functions.match(export)
            for clause in rule.clauses
        ]


def expand(pattern: str) -> list[str]:
    """`a{b,c}` gives `ab` and `ac`."""
    if not (choice := _CHOICE.search(pattern)):
        return [pattern]
    head, tail = pattern[: choice.start()], pattern[choice.end() :]
    return list(dict.fromkeys(whole for part in choice[1].split(",") for whole in expand(head + part + tail)))
