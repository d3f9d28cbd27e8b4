"""Writes docs/amd-instructions.md from the assembly that the compiler makes of `examples.ptx` for `run`.

python -m tests.conformance.amd_page > docs/amd-instructions.md
"""

from tests.conformance import page

TARGETS = {"RDNA 3 (gfx1100)": "gfx1100", "RDNA 4 (gfx1201)": "gfx1201", "CDNA 3 (gfx942)": "gfx942"}
HEAD = """\
# From PTX to AMD's instructions

This page is generated from the compiler: `python -m tests.conformance.amd_page > docs/amd-instructions.md`.

Each row is one example of an opcode, and what it adds to the assembly of a small kernel, without moves and
waits. This is [the code for `run`](compiler.md#code-for-speed). [PTX instructions](instructions.md) has
every accepted form, and the exact code that a replay uses on RDNA 3. In a real kernel the result also
depends on the instructions around it, and `zluda-trace compile` shows that. The matrix products here are
not of the shapes that use AMD's matrix instructions."""


def row(example):
    cells = [
        page.amd_instructions(example, arch, exact=False) or "not translated" for arch in TARGETS.values()
    ]
    return f"| {' | '.join([page.code(example.rstrip(';')), *cells])} |"


def text():
    lines = [HEAD]
    for title, examples in page.sections().items():
        lines += [
            "",
            f"## {title}",
            "",
            f"| Example | {' | '.join(TARGETS)} |",
            "|---" * (len(TARGETS) + 1) + "|",
        ]
        lines += map(row, examples)
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(text(), end="")
