"""What the instructions that `writer.py` makes mean."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import TypeVar

from zluda_trace.common import ptx
from zluda_trace.translate.lowering.instructions.matrix.fragments import ELEMENT_BITS, Shape
from zluda_trace.translate.lowering.instructions.matrix.moves import Matrix
from zluda_trace.translate.lowering.instructions.matrix.tensor_core import TF32_BITS
from zluda_trace.translate.lowering.ir import WARP, Value, mangle, regroup
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.targets.amdgpu.matrix.layouts import Number, bit_names, relayout
from zluda_trace.translate.targets.amdgpu.matrix.products import Form, Fragment
from zluda_trace.translate.targets.amdgpu.target import AmdgpuTarget
from zluda_trace.translate.targets.gpu.schedule import ScheduledFlow

Item = TypeVar("Item")
_WIDEST_LOAD = bit_names("k", 4)


def _target(op: Op) -> AmdgpuTarget:
    assert isinstance(op.target, AmdgpuTarget)
    return op.target


def _read(op: Op, index: int, type: str = "b32") -> list[Value]:
    return [op.read(item, type).as_int() for item in op.items(index)]


def _write(op: Op, words: Sequence[Value]) -> None:
    for item, word in zip(op.items(0), words, strict=True):
        op.write(item, word)


def to_native(fragment: Fragment, op: Op) -> None:
    words = _read(op, 1, "f32" if fragment.type == "f32" else "b32")
    words = relayout(_target(op), words, fragment.nvidia, fragment.native)
    if len(words) < fragment.native_count:
        words = [half.bitcast("half").cast("fpext", "float") for half in regroup(words, 16)]
    _write(op, words)


def from_native(fragment: Fragment, op: Op) -> None:
    words = _read(op, 1)
    if len(words) > fragment.native.size:
        words = regroup([word.bitcast("float").cast("fptrunc", "half") for word in words], 32)
    _write(op, relayout(_target(op), words, fragment.native, fragment.nvidia))


def _run_length(fragment: Fragment) -> int:
    """How many registers in a row one load can fill."""
    return 1 << sum(name in fragment.native.registers for name in _WIDEST_LOAD)


def load_rows(fragment: Fragment, matrices: Sequence[int], op: Op) -> None:
    """As `ldmatrix`, of which these `matrices` are the fragment's registers."""
    target, layout = _target(op), fragment.native
    access, lane = op.access(1, "i32"), target.wave_lane()
    base = op.base_of(access)
    if access.space == "generic":
        access, base = replace(access, space="shared"), target.from_generic("shared", base.resize(64))
    table = sum(matrix << 2 * n for n, matrix in enumerate(matrices))
    line = bit_names(fragment.axis, 8)

    def place(lane: Number, register: int, names: Sequence[str]) -> Number:
        return layout.of_lane(lane, names) | layout.of_register(register, names)

    def holder(lane: Number, register: int, row: Sequence[str]) -> Number:
        """The lane that has the address of the `row`."""
        matrix = table >> 2 * place(lane, register, fragment.nvidia.registers) & 3
        return matrix << 3 | place(lane, register, (*row, "", "", "w"))

    def whole_words(register: int, count: int) -> list[Value]:
        start = base.resize(32)
        if any(holder(each, register, line) != each for each in range(target.wave)):
            start = target.read_wave_lane(start, holder(lane, register, line))
        return target.load(replace(access, base=start + layout.of_lane(lane, _WIDEST_LOAD) * 4, count=count))

    def transposed_half(register: int, half: int) -> Value:
        start = target.read_wave_lane(base.resize(32), holder(lane, register, ("", *_WIDEST_LOAD)) | half)
        return target.load(replace(access, base=start + layout.of_lane(lane, line) * 2, type="i16"))[0]

    if op.has("trans"):
        return _write(
            op, [_joined([transposed_half(n, half) for half in range(2)]) for n in range(layout.size)]
        )
    run = _run_length(fragment)
    return _write(op, [word for n in range(0, layout.size, run) for word in whole_words(n, run)])


def of_each_warp(op: Op) -> None:
    """What the first lane of each warp of the wave holds."""
    (value,) = op.items(1)
    assert isinstance(value, ptx.Register)
    words, read = op.target.flow.get(value).split(32), "llvm.amdgcn.readlane.i32"
    _write(
        op, [op.b.join([op.b.call(read, "i32", word, f"i32 {lane}") for word in words]) for lane in (0, WARP)]
    )


def load_matrix(fragment: Fragment, op: Op) -> None:
    """As `wmma.load`."""
    shape, layout, lane = Shape.of(op), fragment.native, _target(op).wave_lane()
    lines, each = shape.m if fragment.axis == "m" else shape.n, 32 // ELEMENT_BITS[fragment.type]
    matrix = Matrix(op, 1, op.has("a"), lines, shape.k)
    axes = bit_names(fragment.axis, lines), bit_names("k", shape.k // each)
    own_line, own_word = (layout.of_lane(lane, names) for names in axes)
    count = _run_length(fragment) if matrix.tight else 1
    words = []
    for register in range(0, layout.size, count):
        line, word = (layout.of_register(register, names) for names in axes)
        if matrix.tight:
            access = matrix.at(own_line + line, own_word * each, 32)
            words += op.target.load(replace(access, offset=access.offset + 4 * word, count=count))
        else:
            places = (own_word * each + (word * each + n) for n in range(each))
            elements = [op.target.load(matrix.at(own_line + line, at, matrix.width))[0] for at in places]
            words.append(_joined(elements))
    _write(op, words)


def _joined(elements: Sequence[Value]) -> Value:
    """Through a vector, so that LLVM loads each half of the register in place."""
    b = elements[0].b
    whole = b.pack(elements[0].type, len(elements), elements) if len(elements) > 1 else elements[0]
    return b.emit("i32", 1, f"bitcast {whole} to i32")


def multiply(form: Form, whole_wave: bool, op: Op) -> None:
    """Without `whole_wave`, the wave's other warp may be waiting elsewhere, with values in its registers."""
    b, unit, type = op.b, form.unit, "i32" if form.types[0] == "s32" else "float"
    left, right, addend = (_read(op, index) for index in (1, 2, 3))
    zero = b.const("i32", 0)
    protects = unit.ignores_exec and (isinstance(op.target.flow, ScheduledFlow) or not whole_wave)
    start = [zero] * len(addend) if form.saturates else addend
    if form.types[1] == "tf32":
        left, right = ([word & TF32_BITS for word in words] for words in (left, right))
    if protects:  # In whole-wave mode LLVM gives results registers that hold nothing in any lane.
        left, right, start = (list(map(_from_running_lanes, words)) for words in (left, right, start))
    depth = 1 << sum(name[0] == "k" for name in form.left.native.registers)
    step, sums = unit.words[form.types[1]], []
    warps = 1 + ("w" in form.left.native.registers)
    lefts, rights = (parts(parts(words, len(words) // depth), warps) for words in (left, right))
    tiles = [pair for of_warp in zip(lefts, rights, strict=True) for pair in product(*of_warp)]
    for factors, own in zip(tiles, parts(start, len(tiles)), strict=True):
        total = b.pack(type, unit.sums, [word.bitcast(type) for word in own])
        for at in range(0, depth, step):
            rows, columns = ([*words[at : at + step], *[zero] * (step - depth)] for words in factors)
            total = unit.multiply(form.types[1:3], rows, columns, total)
        if protects:
            total = b.call(f"llvm.amdgcn.strict.wwm.{mangle(type, unit.sums)}", type, total, lanes=unit.sums)
        sums += [b.emit(type, 1, f"extractelement {total}, i32 {n}") for n in range(len(own))]
    if form.saturates:
        sums = [b.intrinsic("sadd.sat", *pair) for pair in zip(addend, sums, strict=True)]
    _write(op, sums)


def parts(whole: Sequence[Item], count: int) -> list[Sequence[Item]]:
    size = len(whole) // count
    return [whole[start : start + size] for start in range(0, len(whole), size)]


def _from_running_lanes(word: Value) -> Value:
    """Whole-wave mode starts here. Otherwise it would reach back to the loads that made the word."""
    if word.constant is not None:
        return word
    return word.b.call("llvm.amdgcn.set.inactive.i32", "i32", word, "i32 poison")
