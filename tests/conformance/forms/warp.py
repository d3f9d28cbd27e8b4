"""Exchanges between the lanes of a warp, and between the two warps of a block."""

from tests.conformance.form import form, spellings, written

ODD_LANES = 0xAAAA00FE


def among_some(instruction, results, inputs):
    """The instruction in a branch that only `ODD_LANES` take. The others keep a zero."""
    kinds = results.split()
    start = "".join(
        f"setp.ne.u32 %r{i}, 0, 0; " if kind == "pred" else f"mov.b32 %r{i}, 0; "
        for i, kind in enumerate(kinds)
    )
    code = f"{start}.reg .pred %out; shr.u32 %flag, {ODD_LANES:#x}, %lane; and.b32 %flag, %flag, 1;"
    code += f" setp.eq.u32 %out, %flag, 0; @%out bra SKIP; {instruction}; SKIP: bar.warp.sync -1;"
    return form(instruction.replace("%", "") + " in a branch", results, inputs, code)


def forms():
    for mode in ("up", "down", "bfly", "idx"):
        name = f"shfl.sync.{mode}.b32"
        for width in (2, 4, 8, 16, 32):
            clamp = (32 - width) << 8 | (0 if mode == "up" else 31)
            for lane in ("%x1", 1, 5, 32, 33, 63):
                yield written(f"{name} %r0|%r1, %case, {lane}, {clamp:#x}, -1", "b32 pred", "word count word")
        yield written(f"{name} %r0|%r1, %case, %x1, %x2, -1", "b32 pred", "word count word")
        yield written(f"{name} %r0, %x0, 3, 31, -1", "b32", "word count word")
    yield among_some(f"shfl.sync.idx.b32 %r0, %x0, 17, 31, {ODD_LANES:#x}", "b32", "word")
    yield among_some("activemask.b32 %r0", "b32", "word")
    collectives = [
        (f"{name} %r0, %x0", "u32", name[-3:]) for name in spellings("redux.sync add|min|max u32|s32")
    ]
    collectives += [(f"{name} %r0, %x0", "b32", "few") for name in spellings("redux.sync and|or|xor b32")]
    collectives += [
        ("match.any.sync.b32 %r0, %x0", "b32", "few"),
        ("match.any.sync.b64 %r0, %x0", "b32", "few64"),
    ]
    collectives += [(f"vote.sync.ballot.b32 %r0, {sign}%x0", "b32", "pred") for sign in ("", "!")]
    collectives += [("elect.sync %r0|%r1", "b32 pred", "word")]
    for instruction, results, inputs in collectives:
        yield written(f"{instruction}, -1", results, inputs)
        yield among_some(f"{instruction}, {ODD_LANES:#x}", results, inputs)
    # By warp: true in no lane, in some, in some, in all.
    rarely = (
        ".reg .pred %p; .reg .b32 %t; bfe.u32 %t, %case, 5, 2; add.u32 %t, %t, %t; setp.lt.u32 %p, %x0, %t;"
    )
    for name in spellings("vote.sync all|any|uni pred"):
        for sign in ("", "!"):
            yield form(f"{name} r0, {sign}p", "pred", "few", f"{rarely} {name} %r0, {sign}%p, -1;")
    for t in ("b32", "b64"):
        code = f"{rarely} .reg .{t} %v; selp.{t} %v, -1, 0x7fffffff, %p; match.all.sync.{t} %r0|%r1, %v, -1;"
        yield form(f"match.all.sync.{t}", "b32 pred", "few", code)
    for name in spellings("bar.red|barrier.red popc.u32|and.pred|or.pred"):
        yield form(name, name.rpartition(".")[2], "few", f"{rarely} {name} %r0, 0, %p;")
    for name in spellings("%laneid|%lanemask_eq|%lanemask_lt|%lanemask_le|%lanemask_gt|%lanemask_ge"):
        yield written(f"mov.u32 %r0, {name}", "b32", "word")
