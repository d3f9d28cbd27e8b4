"""cuFFT."""

from functools import partial
from math import prod

import numpy as np

from tests.executor.libraries.bench import CODES
from zluda_trace.tracer.api.description import constant
from zluda_trace.translate.mathlib.dtypes import BF16, C64, C128, F16, F32, F64

KINDS = {
    "C2C": (C64, C64), "R2C": (F32, C64), "C2R": (C64, F32), "Z2Z": (C128, C128), "D2Z": (F64, C128),
    "Z2D": (C128, F64),
}  # fmt: skip
SHAPES = ((8,), (7,), (4, 6), (3, 2, 5))
REFUSED_PLANS = {
    "size-0": {"n": [0]},
    "negative-size": {"n": [-4]},
    "batch-0": {"batch": 0},
    "rank-4": {"rank": 4, "n": [2, 2, 2, 2]},
    "type": {"type": 7},
}
REFUSED_RUNS = {"no-plan": {"plan": 999}, "direction": {"direction": 0}}


def cases():
    for kind in KINDS:
        for shape in SHAPES:
            label = "x".join(map(str, shape))
            for in_place in (False, True):
                name = f"cufft/{kind}/{label}{'-in-place' * in_place}"
                yield name, partial(simple, kind=kind, shape=shape, in_place=in_place)
        for maker in ("PlanMany", "MakePlanMany", "MakePlanMany64", "XtMakePlanMany"):
            yield f"cufft/{kind}/{maker}", partial(many, kind=kind, maker=maker)
        yield f"cufft/{kind}/packed-batch", partial(many, kind=kind, maker="PlanMany", embedded=False)
    for size in (1024, 1009):
        yield f"cufft/rounding/{size}", partial(simple, kind="R2C", shape=(size,), in_place=False)
    for name, changes in REFUSED_PLANS.items():
        yield f"cufft/refused/{name}", partial(refused_plan, **changes)
    for name, changes in REFUSED_RUNS.items():
        yield f"cufft/refused/{name}", partial(refused_run, **changes)
    for dtype in (F16, BF16):
        for kind in ("C2C", "R2C", "C2R"):
            for shape in ((8,), (4, 8), (2, 4, 4), (512,)):
                name = f"cufft-half/{dtype}/{kind}-{'x'.join(map(str, shape))}"
                yield name, partial(half, dtype=dtype, kind=kind, shape=shape)
    yield "cufft-half/float16/size-6", partial(half, dtype=F16, kind="C2C", shape=(6,))


def half(bench, dtype, kind, shape):
    """The code of a complex type is that of its parts plus 4 for f16, and plus 1 for bf16."""
    codes = {"R": CODES[dtype], "C": CODES[dtype] + (4 if dtype == F16 else 1)}
    plan, values = bench.create("cufftCreate"), np.ascontiguousarray(signal(bench, kind, shape, 2))
    types = {"inputtype": codes[kind[0]], "outputtype": codes[kind[2]], "executiontype": codes["C"]}
    bench.call("cufftXtMakePlanMany", plan=plan, rank=len(shape), n=shape, batch=2, **types)
    if shape[0].bit_count() > 1:  # It is refused, and cuFFT would crash on running the plan.
        return
    source = bench.place(values.view(F32).astype(dtype), scratch=kind == "C2R")
    target = bench.place(np.zeros(4 * prod(shape), dtype))
    bench.call("cufftXtExec", plan=plan, input=source, output=target, direction=1 if kind == "C2R" else -1)


def refused_plan(bench, **changes):
    bench.call("cufftPlanMany", **{"rank": 1, "n": [8], "batch": 1, "type": constant("CUFFT_C2C")} | changes)


def refused_run(bench, **changes):
    plan = bench.create("cufftPlan1d", nx=8, type=constant("CUFFT_C2C"), batch=1)
    data = bench.place(bench.eighths(8, C64))
    bench.call("cufftExecC2C", **{"plan": plan, "idata": data, "odata": data, "direction": 1} | changes)
    bench.call("cufftDestroy", plan=plan)


def signal(bench, kind, shape, batch):
    """For a complex-to-real transform, half of a Hermitian spectrum: anything else is undefined."""
    source, target = KINDS[kind]
    values = bench.eighths(batch * prod(shape), source).reshape(batch, *shape)
    if target.kind == "c":
        return values
    axes = tuple(range(1, values.ndim))
    return (values + np.roll(np.flip(values, axes), 1, axes).conj())[..., : shape[-1] // 2 + 1]


def execute(bench, kind, plan, source, target, direction=1):
    turn = {"direction": direction} if kind in ("C2C", "Z2Z") else {}
    bench.call(f"cufftExec{kind}", plan=plan, idata=source, odata=target, **turn)


def simple(bench, kind, shape, in_place):
    batch = 2 if len(shape) == 1 and shape[0] < 100 else 1
    arguments = dict(zip(("nx", "ny", "nz"), shape, strict=False)) | (
        {"batch": batch} if len(shape) == 1 else {}
    )
    arguments["type"] = constant(f"CUFFT_{kind}")
    if in_place:
        plan = bench.create("cufftCreate")
        bench.call(f"cufftMakePlan{len(shape)}d", plan=plan, **arguments)
    else:
        plan = bench.create(f"cufftPlan{len(shape)}d", **arguments)
    values = signal(bench, kind, shape, batch)
    if in_place and values.dtype.kind != "c":
        values = np.pad(values, [(0, 0)] * len(shape) + [(0, 2 - shape[-1] % 2)])
    source = bench.place(values, scratch=KINDS[kind][1].kind != "c")
    target = source if in_place else bench.place(np.full(batch * prod(shape), np.nan, KINDS[kind][1]))
    execute(bench, kind, plan, source, target, -1 if in_place else 1)
    bench.call("cufftDestroy", plan=plan)


def many(bench, kind, maker, embedded=True):
    shape, (source_type, target_type) = [3, 4], KINDS[kind]
    values = signal(bench, kind, shape, 2)
    arguments = {"rank": 2, "n": shape, "batch": 2, "istride": 2, "idist": 48, "ostride": 3, "odist": 90}
    if embedded:
        spread = np.zeros((2, 4, 6, 2), source_type)
        spread[:, :3, : values.shape[-1], 0] = values
        values, arguments = spread, arguments | {"inembed": [4, 6], "onembed": [5, 6]}
    if maker.startswith("Xt"):
        execution = source_type if source_type.kind == "c" else target_type
        types = {"inputtype": source_type, "outputtype": target_type, "executiontype": execution}
        arguments |= {name: CODES[dtype] for name, dtype in types.items()}
    else:
        arguments["type"] = constant(f"CUFFT_{kind}")
    if maker == "PlanMany":
        plan = bench.create("cufftPlanMany", **arguments)
    else:
        plan = bench.create("cufftCreate")
        bench.call("cufftSetAutoAllocation", plan=plan, autoAllocate=0)
        bench.call(f"cufft{maker}", plan=plan, **arguments)
        bench.call("cufftGetSize", handle=plan)
        bench.call("cufftSetWorkArea", plan=plan, workArea=bench.scratch)
    bench.call("cufftSetStream", plan=plan, stream=0)
    source = bench.place(values, scratch=target_type.kind != "c")
    target = bench.place(np.zeros(180, target_type))
    if maker.startswith("Xt"):
        bench.call(
            "cufftXtExec",
            plan=plan,
            input=source,
            output=target,
            direction=1 if source_type.kind == "c" else -1,
        )
    else:
        execute(bench, kind, plan, source, target)
