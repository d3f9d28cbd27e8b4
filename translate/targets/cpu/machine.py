"""The processor that code is for."""

import os
from dataclasses import dataclass

from zluda_trace.common.system.host import SUPPORTED, is_supported, processor
from zluda_trace.translate.errors import DeviceUnavailable
from zluda_trace.translate.lowering.ir import WARP, Value
from zluda_trace.translate.targets.cpu import lanes

LEVEL_VARIABLE = "ZLUDA_TRACE_CPU_LEVEL"
_LEVELS = {
    "x86-64": "",
    "x86-64-v2": "cx16 popcnt sse4.2 ssse3",
    "x86-64-v3": "avx2 bmi bmi2 f16c fma lzcnt movbe",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}


@dataclass(frozen=True)
class Machine:
    level: str
    """One of the four levels of the x86-64 ABI: `x86-64-v3` has AVX2, and `x86-64-v4` AVX-512."""

    @property
    def avx512(self) -> bool:
        return self.level == "x86-64-v4"

    @property
    def compiler_flags(self) -> list[str]:
        """The same for a C compiler, which may be older than the levels' names."""
        levels = list(_LEVELS)[: list(_LEVELS).index(self.level) + 1]
        return [f"-m{flag}" for level in levels for flag in _LEVELS[level].split()]

    def permute(self, value: Value, lane: Value) -> Value:
        """Each lane takes the `i32` of the lane that it names. LLVM folds this if those are constants."""
        b = value.b
        if value.lanes == 1 or lane.lanes == 1:
            return lanes.at_lane(value, lane & 31)
        if self.avx512:
            low, high = lanes.pieces(value, 16)
            name = "llvm.x86.avx512.vpermi2var.d.512"
            return lanes.concatenate(
                [b.call(name, "i32", low, at, high, lanes=16) for at in lanes.pieces(lane, 16)]
            )
        return b.outline(
            "permute", _permute_avx2 if self.level == "x86-64-v3" else _permute_plain, value, lane
        )


def _permute_avx2(value: Value, lane: Value) -> Value:
    sources, results = lanes.pieces(value, 8), []
    for at in lanes.pieces(lane, 8):
        a, b, c, d = (value.b.call("llvm.x86.avx2.permd", "i32", source, at, lanes=8) for source in sources)
        odd = (at & 8).ne(0)
        results.append((at & 16).ne(0).select(odd.select(d, c), odd.select(b, a)))
    return lanes.concatenate(results)


def _permute_plain(value: Value, lane: Value) -> Value:
    sources = (lanes.at_lane(lane, value.b.const("i32", n)) & 31 for n in range(WARP))
    return value.b.pack("i32", WARP, (lanes.at_lane(value, source) for source in sources))


def host() -> Machine:
    """The best level that this processor has, unless the environment names a lower one."""
    if not is_supported():
        raise DeviceUnavailable(f"the cpu back end runs on {SUPPORTED} only")
    usable = []
    for level, needed in _LEVELS.items():
        if not processor().features.issuperset(needed.split()):
            break
        usable.append(level)
    wanted = os.environ.get(LEVEL_VARIABLE) or usable[-1]
    if wanted not in usable:
        raise DeviceUnavailable(f"{LEVEL_VARIABLE} is {wanted}, but this processor has {', '.join(usable)}")
    return Machine(wanted)
