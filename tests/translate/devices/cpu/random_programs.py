"""Random PTX with arbitrary jumps, and an interpreter that runs it one thread at a time.

The programs aim at what the CPU target reasons about: values that are uniform or affine until some branch
makes them otherwise, sums that wrap before they are widened, loops with several entries, and barriers that
lanes reach by different ways. Each thread folds all that it computes into one word.
"""

import operator
import random

from tests.translate.devices.cpu.harness import HEADER

TABLE_WORDS = 512
SHAPES = [
    (32, 1, 1),
    (64, 1, 1),
    (40, 1, 1),
    (16, 4, 1),
    (16, 3, 1),
    (8, 4, 2),
    (8, 2, 3),
    (32, 2, 1),
    (5, 7, 1),
]
CONSTANTS = [0, 1, 2, 3, 4, 7, 16, 31, 32, 33, 64, 255, -1, -5, -32, 0x7FFFFFF0, 0x80000000]
SPECIALS = ["%tid.x"] * 4 + ["%tid.y"] * 2 + ["%tid.z", "%laneid", "%ctaid.x", "%ntid.x"]
CARRIED = [f"%c{n}" for n in range(5)]
POINTERS = ["%q0", "%q1"]
COMPARISONS = {"lt": operator.lt, "ge": operator.ge, "eq": operator.eq, "ne": operator.ne}


def signed(value, bits=32):
    return value - (value >> bits - 1 << bits)


MEANINGS = {
    "mov.u32": lambda a: a,
    "mov.u64": lambda a: a,
    "add.s32": operator.add,
    "add.s64": operator.add,
    "sub.s32": operator.sub,
    "sub.s64": operator.sub,
    "mul.lo.s32": operator.mul,
    "mad.lo.s32": lambda a, b, c: a * b + c,
    "and.b32": operator.and_,
    "or.b32": operator.or_,
    "not.b32": operator.invert,
    "neg.s32": operator.neg,
    "min.u32": min,
    "rem.u32": operator.mod,
    "div.u32": operator.floordiv,
    "shl.b32": operator.lshift,
    "shl.b64": operator.lshift,
    "shr.u32": operator.rshift,
    "shr.u64": operator.rshift,
    "shr.s32": lambda a, b: signed(a) >> b,
    "cvt.u64.u32": lambda a: a,
    "cvt.s64.s32": signed,
    "cvt.u32.u64": lambda a: a,
    "mul.wide.u32": operator.mul,
    "mul.wide.s32": lambda a, b: signed(a) * signed(b),
    "mad.wide.s32": lambda a, b, c: signed(a) * signed(b) + c,
    "setp.lt.u64": operator.lt,
    **{f"setp.{name}.u32": compare for name, compare in COMPARISONS.items()},
}


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.block = self.random.choice(SHAPES)
        self.sync = self.random.choice([None, None, ("barrier.sync", 0), ("bar.warp.sync", -1)])
        self.count = 0
        self.functions = {}
        self._function("helper", self.random.randint(1, 4))
        self._function("k", self.random.randint(2, 9))

    def _emit(self, name, *operands, guard=None):
        self.code.append((guard, name, *operands))

    def _new(self, kind, name, *operands):
        self.count += 1
        self._emit(name, f"%{kind}{self.count}", *operands)
        return f"%{kind}{self.count}"

    def _function(self, name, blocks):
        self.code = self.functions[name] = []
        self.may_call = name == "k"
        self._emit("mov.u32", "%fuel", 6)
        self._emit("mov.u32", "%hash", 1 if name == "k" else "%argument")
        for register in CARRIED:
            self._emit("mov.u32", register, self._value(1, carried=False))
        for register in POINTERS:
            self._emit("mov.u64", register, self._offset(carried=False))
        for number in range(blocks):
            self._emit("label", f"B{number}")
            for _ in range(self.random.randint(0, 4)):
                self._statement()
            target = self.random.randint(0, blocks)
            if target <= number:
                self._emit("bra", f"B{number + 1}", guard=self._new("p", "setp.eq.u32", "%fuel", 0))
                self._emit("sub.s32", "%fuel", "%fuel", 1)
            self._emit("bra", f"B{target}", guard=self._condition() if self.random.random() < 0.9 else None)
        self._emit("label", f"B{blocks}")
        self._fold(self.random.choice(CARRIED))

    def _constant(self):
        return self.random.choice(CONSTANTS) % (1 << 32)

    def _value(self, depth, carried=True):
        choice = self.random.choice
        if depth == 0:
            leaf = choice([choice(SPECIALS), self._constant(), "%n", *([choice(CARRIED)] * 2 * carried)])
            return self._new("r", "mov.u32", leaf)
        a = self._value(depth - 1, carried)
        name = choice(
            ["add.s32", "add.s32", "sub.s32", "mul.lo.s32", "and.b32", "or.b32", "shift", "mad.lo.s32"]
        )
        if self.random.random() < 0.15:
            name = choice(["not.b32", "neg.s32", "min.u32", "rem.u32", "div.u32"])
            return self._new("r", name, a, *([] if name[0] == "n" else [choice([3, 40, 64, "%n"])]))
        if name == "shift":
            return self._new("r", choice(["shl.b32", "shr.u32", "shr.s32"]), a, choice([1, 2, 4, 5, 8, 31]))
        b = choice([self._constant, lambda: self._value(depth - 1, carried)])()
        return self._new("r", name, a, b, *([self._value(0, carried)] if name == "mad.lo.s32" else []))

    def _offset(self, carried=True):
        """64 bits, and a multiple of 4."""
        index, sign = self._value(self.random.randint(0, 2), carried), self.random.choice("su")
        if self.random.random() < 0.5:
            return self._new("d", f"mul.wide.{sign}32", index, self.random.choice([4, 4, 8, 132]))
        return self._new("d", "shl.b64", self._new("d", f"cvt.{sign}64.{sign}32", index), 2)

    def _condition(self):
        name = self.random.choice(list(COMPARISONS))
        value = self._new(
            "r", "and.b32", self._value(self.random.randint(0, 1)), self.random.choice([1, 3, 31, 48])
        )
        return self._new("p", f"setp.{name}.u32", value, self.random.choice([0, 1, 2, 16]))

    def _fold(self, value):
        self._emit("mad.lo.s32", "%hash", "%hash", 31, value)

    def _statement(self):
        choice = self.random.choice
        kind = choice(
            ["fold", "step", "step", "assign", "wide", "global", "global", "pointer", "local", "other"]
        )
        if kind == "fold":
            self._fold(self._value(self.random.randint(0, 3)))
        elif kind == "step":
            register, guard = choice(CARRIED), choice([None, None, self._condition()])
            self._emit("add.s32", register, register, choice([self._constant(), "%n"]), guard=guard)
        elif kind == "assign":
            self._emit("mov.u32", choice(CARRIED), self._value(self.random.randint(0, 2)))
        elif kind == "pointer":
            register = choice(POINTERS)
            self._emit("add.s64", register, register, choice([4, 128, self._offset()]))
        elif kind == "wide":
            wide = self._new("d", "mad.wide.s32", self._value(1), self._constant(), choice(POINTERS))
            self._fold(self._new("r", "cvt.u32.u64", self._new("d", "shr.u64", wide, choice([0, 8, 32]))))
        elif kind == "global":
            offset = choice([self._offset(), choice(POINTERS)])
            address = self._new("d", "add.s64", offset, "%table")
            inside, word = (
                self._new("p", "setp.lt.u64", offset, 4 * TABLE_WORDS),
                self._new("r", "mov.u32", 9),
            )
            self._emit("ld.global.u32", word, address, guard=inside)
            self._fold(word)
        elif kind == "local":
            slots = [self._new("r", "and.b32", self._value(1), 12) for _ in range(2)]
            self._emit("st.local.u32", self._new("r", "add.s32", slots[0], "%cells"), self._value(1))
            self._fold(self._new("r", "ld.local.u32", self._new("r", "add.s32", slots[1], "%cells")))
        elif self.sync and self.random.random() < 0.6:
            self._emit(*self.sync)
        elif self.may_call:
            self._emit("call", "%hash", guard=choice([None, self._condition()]))

    def text(self):
        size = self.count + 1
        locals = f"""
.reg .b32 %r<{size}>, %c<5>, %hash, %fuel, %cells; .reg .b64 %d<{size}>, %q<2>; .reg .pred %p<{size}>;
.local .align 16 .b8 cells[16]; mov.u32 %cells, cells; st.local.v4.u32 [cells], {{0, 0, 0, 0}};"""
        helper, kernel = ("\n".join(map(_written, code)) for code in self.functions.values())
        return f"""{HEADER}
.func (.reg .b32 %result) helper(.reg .b32 %argument, .reg .b32 %n, .reg .b64 %table) {{{locals}
{helper}
mov.u32 %result, %hash; ret;
}}
.entry k(.param .u64 out, .param .u64 table, .param .u32 n) {{{locals}
.reg .b32 %n, %i, %a, %b; .reg .b64 %table, %out;
ld.param.u32 %n, [n]; ld.param.u64 %table, [table];
{kernel}
mov.u32 %i, %ctaid.x; mov.u32 %a, %tid.z; mad.lo.s32 %i, %i, {self.block[2]}, %a;
mov.u32 %a, %tid.y; mad.lo.s32 %i, %i, {self.block[1]}, %a;
mov.u32 %a, %tid.x; mad.lo.s32 %i, %i, {self.block[0]}, %a;
ld.param.u64 %out, [out]; mad.wide.u32 %out, %i, 4, %out; st.global.u32 [%out], %hash;
}}
"""

    def expected(self, blocks, table, n):
        x, y, z = self.block
        threads = [
            (i % x, i // x % y, i // (x * y), i % 32, b) for b in range(blocks) for i in range(x * y * z)
        ]
        names = ("%tid.x", "%tid.y", "%tid.z", "%laneid", "%ctaid.x")
        fixed = {"%ntid.x": x, "%n": n, "%table": 0, "%cells": 0}
        return [
            self._interpret("k", fixed | dict(zip(names, thread, strict=True)), table) for thread in threads
        ]

    def _interpret(self, function, fixed, table):
        code, values, cells, at = self.functions[function], dict(fixed), {}, 0
        while at < len(code):
            guard, name, first, *rest = code[at]
            at += 1
            if guard and not values[guard]:
                continue
            sources = [values[operand] if isinstance(operand, str) else operand for operand in rest]
            if name in MEANINGS:
                values[first] = MEANINGS[name](*sources) % (1 << (64 if first[1] in "dq" else 32))
            elif name == "bra":
                at = code.index((None, "label", first))
            elif name == "call":
                values[first] = self._interpret("helper", fixed | {"%argument": values[first]}, table)
            elif name == "st.local.u32":
                cells[values[first]] = sources[0]
            elif name.startswith("ld"):
                values[first] = cells.get(sources[0], 0) if "local" in name else table[sources[0] // 4]
        return values["%hash"]


def _written(statement):
    guard, name, *operands = statement
    if name == "label":
        return f"{operands[0]}:"
    if name == "call":
        operands = ["(%hash)", "helper", "(%hash, %n, %table)"]
    elif name.startswith(("ld", "st")):
        operands[name.startswith("ld")] = f"[{operands[name.startswith('ld')]}]"
    return f"{f'@{guard} ' if guard else ''}{name} {', '.join(map(str, operands))};"
