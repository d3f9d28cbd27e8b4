"""Where NVIDIA's compiler makes one fused multiply-add of a multiplication and an addition."""

import numpy as np

from tests.conformance.form import form
from tests.conformance.values import decode

# $ stands for the type. %p, %q and %s are scratch registers of it, and %g is a predicate that varies by lane.
PATTERNS = {
    "mul, add": "mul.$ %p, %x0, %x1; add.$ %r0, %p, %x2;",
    "mul, add swapped": "mul.$ %p, %x0, %x1; add.$ %r0, %x2, %p;",
    "mul, sub": "mul.$ %p, %x0, %x1; sub.$ %r0, %p, %x2;",
    "mul, sub swapped": "mul.$ %p, %x0, %x1; sub.$ %r0, %x2, %p;",
    "mul.rn, add": "mul.rn.$ %p, %x0, %x1; add.$ %r0, %p, %x2;",
    "mul, add.rn": "mul.$ %p, %x0, %x1; add.rn.$ %r0, %p, %x2;",
    "mul, neg, add": "mul.$ %p, %x0, %x1; neg.$ %q, %p; add.$ %r0, %q, %x2;",
    "two products": "mul.$ %p, %x0, %x1; mul.$ %q, %x2, %x3; add.$ %r0, %p, %q;",
    "product also stored": "mul.$ %r1, %x0, %x1; add.$ %r0, %r1, %x2;",
    "product added twice": "mul.$ %p, %x0, %x1; add.$ %r0, %p, %x2; add.$ %r1, %p, %x3;",
}
MORE_PATTERNS = {
    "mul, abs, add": "mul.$ %p, %x0, %x1; abs.$ %q, %p; add.$ %r0, %q, %x2;",
    "mul, mov, add": "mul.$ %p, %x0, %x1; mov.$ %q, %p; add.$ %r0, %q, %x2;",
    "two products swapped": "mul.$ %p, %x0, %x1; mul.$ %q, %x2, %x3; add.$ %r0, %q, %p;",
    "two products, sub": "mul.$ %p, %x0, %x1; mul.$ %q, %x2, %x3; sub.$ %r0, %p, %q;",
    "two products, first stored": "mul.$ %r1, %x0, %x1; mul.$ %q, %x2, %x3; add.$ %r0, %r1, %q;",
    "two products, second stored": "mul.$ %p, %x0, %x1; mul.$ %r1, %x2, %x3; add.$ %r0, %p, %r1;",
    "product added to itself": "mul.$ %p, %x0, %x1; add.$ %r0, %p, %p;",
    "product also multiplied": "mul.$ %p, %x0, %x1; add.$ %r0, %p, %x2; mul.$ %r1, %p, %x3;",
    "product into fma": "mul.$ %p, %x0, %x1; fma.rn.$ %r0, %x2, %x3, %p;",
    "mul, mul, add": "mul.$ %p, %x0, %x1; mul.$ %q, %p, %x3; add.$ %r0, %q, %x2;",
    "mul, add, add": "mul.$ %p, %x0, %x1; add.$ %q, %p, %x2; add.$ %r0, %q, %x3;",
    "constant factor": "mul.$ %p, %x0, 1.7; add.$ %r0, %p, %x2;",
    "constant addend": "mul.$ %p, %x0, %x1; add.$ %r0, %p, 1.7;",
    "factor overwritten": "mov.$ %s, %x0; mul.$ %p, %s, %x1; mov.$ %s, %x2; add.$ %r0, %p, %s;",
    "register reused": "mul.$ %r0, %x0, %x1; add.$ %r0, %r0, %x2;",
    "guarded add": "mov.$ %r0, %x3; mul.$ %p, %x0, %x1; @%g add.$ %r0, %p, %x2;",
    "guarded mul": "mov.$ %p, %x3; @%g mul.$ %p, %x0, %x1; add.$ %r0, %p, %x2;",
    "mul, selp, add": "mul.$ %p, %x0, %x1; selp.$ %q, %p, %x3, %g; add.$ %r0, %q, %x2;",
    "across a barrier": "mul.$ %p, %x0, %x1; bar.sync 0; add.$ %r0, %p, %x2;",
    "add in a branch": "mov.$ %r0, %x3; mul.$ %p, %x0, %x1; @%g bra SKIP; add.$ %r0, %p, %x2;"
    " st.volatile.global.$ [%cell], %r0; SKIP:",
    "across a branch": "mul.$ %p, %x0, %x1; @%g bra SKIP; st.volatile.global.$ [%cell], %x3; SKIP:"
    " add.$ %r0, %p, %x2;",
    "add in a loop": "mul.$ %p, %x0, %x1; mov.$ %r0, %x2; and.b32 %flag, %lane, 3; AGAIN: add.$ %r0, %r0, %p;"
    " setp.ne.u32 %g, %flag, 0; sub.u32 %flag, %flag, 1; @%g bra AGAIN;",
    "across a guarded store": "mul.$ %p, %x0, %x1; @%g st.global.$ [%cell], %x3; add.$ %r0, %p, %x2;",
    "across a division": "mul.$ %p, %x0, %x1; div.rn.$ %q, %x2, %x3; add.$ %r0, %p, %q;",
    "across a label": "mul.$ %p, %x0, %x1; bra.uni NEXT; NEXT: add.$ %r0, %p, %x2;",
    "product with a dead use": "mul.$ %p, %x0, %x1; mul.$ %q, %p, %p; add.$ %r0, %p, %x2;",
    "one of two products shared": "mul.$ %p, %x0, %x1; mul.$ %q, %x2, %x3; add.$ %r1, %p, %x3;"
    " add.$ %r0, %p, %q;",
    "both products shared": "mul.$ %p, %x0, %x1; mul.$ %q, %x2, %x3; add.$ %r0, %p, %q; sub.$ %r1, %q, %p;",
    "shared product displaced": "mul.$ %p, %x0, %x1; mul.$ %q, %x2, %x3; add.$ %r0, %x3, %p;"
    " add.$ %s, %q, %p; sub.$ %r1, %s, %q;",
    "mul, add.rz": "mul.$ %p, %x0, %x1; add.rz.$ %r0, %p, %x2;",
}
SINGLE_PATTERNS = {
    "mul.ftz, add.ftz": "mul.ftz.$ %p, %x0, %x1; add.ftz.$ %r0, %p, %x2;",
    "mul.ftz, add": "mul.ftz.$ %p, %x0, %x1; add.$ %r0, %p, %x2;",
    "mul, add.ftz": "mul.$ %p, %x0, %x1; add.ftz.$ %r0, %p, %x2;",
    "mul.sat, add": "mul.sat.$ %p, %x0, %x1; add.$ %r0, %p, %x2;",
    "mul, add.sat": "mul.$ %p, %x0, %x1; add.sat.$ %r0, %p, %x2;",
}
DIVISIONS = {
    "div.full, add": "div.full.$ %p, %x0, %x1; add.$ %r0, %p, %x2;",
    "div.approx.ftz, add.ftz": "div.approx.ftz.$ %p, %x0, %x1; add.ftz.$ %r0, %p, %x2;",
    "rcp.approx, add": "rcp.approx.$ %p, %x0; add.$ %r0, %p, %x2;",
    "div.full by a constant, add": "div.full.$ %p, %x0, 0f40E00000; add.$ %r0, %p, %x2;",
}
TYPES = {
    "f32": ("b32", "f32", PATTERNS | MORE_PATTERNS | SINGLE_PATTERNS | DIVISIONS),
    "f64": ("b64", "f64", PATTERNS | MORE_PATTERNS),
    "f16": ("b16", "f16", PATTERNS | SINGLE_PATTERNS),
    "f16x2": ("b32", "f16x2", PATTERNS),
    "bf16": ("b16", "bf16", PATTERNS),
    "bf16x2": ("b32", "bf16x2", PATTERNS),
}


def forms():
    for t, (register, kind, patterns) in TYPES.items():
        start = f".reg .{register} %p, %q, %s; .reg .pred %g; setp.lt.u32 %g, %lane, 20; "
        inputs = " ".join([f"matrix.{t}" if t in ("f32", "f64") else kind] * 4)
        for name, code in patterns.items():
            results = f"{kind} {kind}" if "%r1" in code else kind
            bound = near_sum if name in DIVISIONS else None
            yield form(f"{t}: {name}", results, inputs, start + code.replace("$", t), alone=True, bound=bound)


def near_sum(inputs, got, expected):
    """Two quotients within 2 ulp of the true one, and a rounding of the sum."""
    addend, ours, theirs = (decode(column, np.float32) for column in (inputs[2], got[0], expected[0]))
    with np.errstate(invalid="ignore"):
        return np.isfinite(theirs) & (
            abs(ours - theirs) <= 2.0**-21 * abs(theirs - addend) + 2.0**-23 * abs(theirs) + 2.0**-148
        )
