"""Random programs that load, copy, change and multiply fragments in loops, and what the manual says they
give."""

import random

import numpy as np

THREADS, TURNS = 64, 2
SIZES = {"a": (2, 4), "b": (3, 2), "c": (4, 4)}
"""For each kind of fragment, how many a program has and how many registers each has."""
NAMES = {
    kind: [[f"%{kind}{n * size + r}" for r in range(size)] for n in range(count)]
    for kind, (count, size) in SIZES.items()
}
RESULTS = [name for fragment in NAMES["c"] for name in fragment]
TID = np.arange(THREADS)
MEMORY = (np.arange(8 * THREADS, dtype=np.uint32) * np.uint32(0x9E3779B9)).view(np.int32)


def _lines(words):
    """Of bytes, for each warp: a register holds sixteen of each of eight lines."""
    return np.concatenate([word.view(np.int8).reshape(2, 8, 16) for word in words], axis=2).astype(np.int32)


def _multiply(a, b, c):
    products = [_lines(a[half::2]) @ _lines(b).transpose(0, 2, 1) for half in range(2)]
    return [c[n] + products[n // 2][:, :, n % 2 :: 2].ravel() for n in range(4)]


def _load(first_row, shift, count, transposed):
    matrices = []
    for n in range(count):
        rows = (np.arange(2)[:, None] * 32 + 8 * n + np.arange(8) ^ first_row) + shift
        halves = MEMORY.view(np.int16).reshape(-1, 8)[rows]
        matrices.append((halves.transpose(0, 2, 1) if transposed else halves).ravel().view(np.int32))
    return matrices


def _vector(names):
    return "{" + ", ".join(names) + "}"


class Program:
    """A statement is its PTX, and a function that runs it on the registers of the threads in a mask."""

    def __init__(self, seed):
        self.random, self.labels = random.Random(seed), 0
        body, self._run = self.sequence(6, depth=2)
        everything = [name for fragments in NAMES.values() for fragment in fragments for name in fragment]
        start = "".join(
            f"mad.lo.s32 {name}, %tid_, {0x1234567 * n % 2**31}, {n};" for n, name in enumerate(everything)
        )
        self._start = {
            name: (TID * (0x1234567 * n % 2**31) + n).astype(np.int32) for n, name in enumerate(everything)
        }
        fill = "".join(
            f"mad.lo.u32 %x, %tid_, 4, {n}; mul.lo.u32 %x, %x, 0x9E3779B9; st.shared.b32 [%own+{4 * n}], %x;"
            for n in (*range(4), *range(4 * THREADS, 4 * THREADS + 4))
        )
        stores = "".join(f"st.global.b32 [%out+{4 * THREADS * n}], {name};" for n, name in enumerate(RESULTS))
        self.text = f""".version 8.0 .target sm_80 .address_size 64
        .entry k(.param .u64 out, .param .u32 turns) {{
            .shared .align 1024 .b8 rows[2048]; .reg .b64 %out; .reg .pred %p;
            .reg .b32 %a<8>, %b<6>, %c<16>, %i<{self.labels + 1}>, %tid_, %own, %turns, %x;
            mov.u32 %tid_, %tid.x; mov.u32 %own, rows; mad.lo.u32 %own, %tid_, 16, %own; {fill} bar.sync 0;
            ld.param.u64 %out, [out]; mad.wide.u32 %out, %tid_, 4, %out; ld.param.u32 %turns, [turns];
            {start} {body} {stores} ret;
        }}"""

    def expected(self):
        registers = dict(self._start)
        self._run(registers, TID >= 0)
        return np.concatenate([registers[name] for name in RESULTS]).tolist()

    def sequence(self, count, depth):
        kinds = [self.product] * 6 + [self.load] * 3 + [self.copy, self.change]
        kinds += [lambda: self.loop(depth - 1)] * 4 * depth + [lambda: self.one_warp(depth - 1)] * depth
        statements = [self.random.choice(kinds)() for _ in range(count)]
        return "\n".join(text for text, _ in statements), lambda *state: [
            run(*state) for _, run in statements
        ]

    def pick(self, kind):
        return self.random.choice(NAMES[kind])

    def assignment(self, text, names, compute):
        def run(registers, mask):
            for name, value in zip(names, compute(registers), strict=True):
                registers[name] = np.where(mask, value, registers[name]).astype(np.int32)

        return text, run

    def product(self):
        sources = a, b, c = [self.pick(kind) for kind in "abc"]
        d = c if self.random.random() < 0.8 else self.pick("c")
        text = f"mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {', '.join(map(_vector, (d, a, b, c)))};"
        return self.assignment(
            text, d, lambda r: _multiply(*([r[name] for name in each] for each in sources))
        )

    def load(self):
        names = self.random.choice([*NAMES["a"], *NAMES["b"], NAMES["b"][0] + NAMES["b"][1]])
        names, row = self.random.sample(names, len(names)), self.random.randrange(THREADS)
        n = self.labels = self.labels + 1
        shift, transposed = self.random.choice((0, THREADS)), self.random.random() < 0.4
        text = f"xor.b32 %x, %own, {16 * row}; add.s32 %i{n}, %x, {16 * shift};"
        text += self.random.choice(("", "mov.b32 %x, 0;"))
        text += f"ldmatrix.sync.aligned.m8n8.x{len(names)}{'.trans' * transposed}.shared.b16"
        text += f" {_vector(names)}, [%i{n}];"
        return self.assignment(text, names, lambda _: _load(row, shift, len(names), transposed))

    def copy(self):
        to, source = self.random.sample(NAMES["c"], 2)
        source = source if self.random.random() < 0.8 else source[::-1]
        text = "".join(f"mov.b32 {one}, {other};" for one, other in zip(to, source, strict=True))
        return self.assignment(text, to, lambda r: [r[name] for name in source])

    def change(self):
        name = self.random.choice(self.pick(self.random.choice("abc")))
        text = f"setp.lt.u32 %p, %tid_, 40; @%p add.s32 {name}, {name}, %tid_;"
        return self.assignment(text, [name], lambda r: [r[name] + TID * (TID < 40)])

    def loop(self, depth):
        n = self.labels = self.labels + 1
        body, run = self.sequence(4, depth)
        text = f"mov.u32 %i{n}, %turns; L{n}: {body}"
        text += f"sub.u32 %i{n}, %i{n}, 1; setp.ne.u32 %p, %i{n}, 0; @%p bra L{n};"
        return text, lambda *state: [run(*state) for _ in range(TURNS)]

    def one_warp(self, depth):
        n = self.labels = self.labels + 1
        body, run = self.sequence(2, depth)
        return f"setp.lt.u32 %p, %tid_, 32; @%p bra L{n}; {body} L{n}:", lambda r, mask: run(
            r, mask & (TID >= 32)
        )
