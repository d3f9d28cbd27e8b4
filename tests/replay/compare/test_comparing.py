"""Types, tolerances and patterns, on data made for the purpose."""

import numpy as np
import pytest

from zluda_trace.common import ptx
from zluda_trace.executor.interface import Output
from zluda_trace.replay.analysis import elements
from zluda_trace.replay.analysis.tolerance import Tolerance
from zluda_trace.replay.analysis.traits import Traits, dtype_of
from zluda_trace.replay.compare.allocations import AllocationMap
from zluda_trace.replay.compare.judge import Sides, judge
from zluda_trace.replay.compare.outputs import Criteria, Range, library_ranges
from zluda_trace.replay.diff.align import WINDOW, align
from zluda_trace.tracer.format.pages import PAGE_SIZE, page_count
from zluda_trace.tracer.format.records import Allocation

VALUES = np.random.default_rng(1).uniform(1, 2, 5000).astype(np.float32)
INDEX = np.arange(len(VALUES))
LOOSE = Tolerance(1e-5, scaled=True)


def judged(recorded, replayed, tolerance=LOOSE, ranges=None):
    allocation = Allocation(1, 1, 0, "device", 1 << 32, recorded.nbytes, 1)

    def reader(values):
        data = np.asarray(values, recorded.dtype).tobytes()
        return lambda _, pages: b"".join(data[page * PAGE_SIZE :][:PAGE_SIZE] for page in pages)

    ranges = (
        ranges(allocation)
        if ranges
        else [Range(allocation, 0, recorded.nbytes, recorded.dtype.name, "x", tolerance)]
    )
    sides = Sides(reader(np.full(len(recorded), 77)), reader(recorded), reader(replayed))
    return judge(ranges, {1: np.arange(page_count(recorded.nbytes))}, sides)


@pytest.mark.parametrize(
    ("replayed", "pattern"),
    [
        (np.where(INDEX >= 1500, 2 * VALUES, VALUES), "constant ratio 2"),
        (-VALUES, "constant ratio -1"),
        (np.where(INDEX < 4000, VALUES, 77), "never written"),
        (np.where(INDEX < 4000, VALUES, 0), "all 0.0"),
        (VALUES + 0.25, "constant offset +0.25"),
        (np.roll(VALUES, 1), "shifted by +1 elements"),
        (VALUES[::-1], "the same values in another order"),
        (np.where(INDEX % 32 == 31, VALUES**2, VALUES), "one element in every 32, from index 31"),
        (np.where(INDEX % 32 >= 16, VALUES**2, VALUES), "only lanes 16 to 31 of each 32"),
        (VALUES**2, None),
    ],
)
def test_patterns(replayed, pattern):
    found = judged(VALUES, replayed)
    assert (found.verdict, found.detail["outputs"][0]["pattern"]) == ("different", pattern)


def test_the_summary_of_a_range():
    recorded = np.full(3000, 1.0, np.float32)
    replayed = recorded.copy()
    replayed[3], replayed[1020:1030], replayed[2000], replayed[2999] = (
        np.nextafter(np.float32(1), 2),
        1.5,
        np.nan,
        np.inf,
    )
    output = judged(recorded, replayed).detail["outputs"][0]
    expected = {
        "differing": 13,
        "beyond_tolerance": 12,
        "first_index": 1020,
        "recorded": 1.0,
        "replayed": 1.5,
    }
    expected |= {"ranges": [[1020, 1029], [2000, 2000], [2999, 2999]], "new_nans": 1, "new_infs": 1}
    expected |= {"max_abs": 0.5, "max_rel": 0.5, "max_ulp": 1 << 22}
    assert {key: output[key] for key in expected} == expected


def floats(*bits):
    return np.array(bits, np.uint32).view(np.float32)


@pytest.mark.parametrize(
    ("recorded", "replayed", "tolerance", "verdict"),
    [
        (floats(0x7FFFFFFF), floats(0xFFC00000), Tolerance(), "close"),
        (floats(0), floats(0x80000000), Tolerance(), "different"),
        (floats(0x3F800000), floats(0x3F800001), Tolerance(), "different"),
        (floats(0x3F800000), floats(0x3F800001), LOOSE, "close"),
        (floats(0x7F800000), floats(0x7F7FFFFF), LOOSE, "different"),
        (floats(0x7FFFFFFF), floats(0x3F800000), LOOSE, "different"),
        (np.int32([10**9]), np.int32([10**9 + 1]), LOOSE, "different"),
        (np.float32([5] * 9 + [1e-7]), np.float32([5] * 9 + [-1e-7]), LOOSE, "close"),
        (np.float32([-1e30] * 6 + [1] * 4), np.float32([-1e30] * 6 + [1, 1, 1, 2]), LOOSE, "different"),
    ],
)
def test_what_is_close(recorded, replayed, tolerance, verdict):
    assert judged(recorded, replayed, tolerance).verdict == verdict


@pytest.mark.parametrize(
    ("recorded", "replayed", "verdict"),
    [
        (0x3F800000, 0x3F800001, "close"),
        (0x7FFFFFFF, 0xFFC00000, "close"),
        (41, 42, "different"),
        (0, 1, "different"),
        (0xFFFFFFFF, 0xFFFFFFFE, "different"),
    ],
)
def test_what_may_be_an_integer_among_floats_is_not_close(recorded, replayed, verdict):
    sides = (np.append(VALUES, floats(bits)) for bits in (recorded, replayed))
    assert judged(*sides, Tolerance.earned(1e-5, guessed=True)).verdict == verdict


def test_sums_that_cancel_by_chance_are_close_and_a_row_of_them_is_in_doubt():
    random = np.random.default_rng(2)
    recorded, noise = random.normal(size=(2, 1 << 18)).astype(np.float32)
    tolerance = Tolerance.earned(64 * 2.0**-23)
    assert judged(recorded, recorded + 4e-7 * noise, tolerance).verdict == "close"
    recorded[1024:1056] *= 1e-7
    replayed = recorded.copy()
    replayed[1024:1056] *= -1
    assert judged(recorded, replayed, tolerance).verdict == "unchecked"


def test_a_row_that_is_unlikely_only_in_its_own_stretch_is_in_doubt():
    recorded = np.ones(1 << 16, np.float32)
    recorded[1024:1056] = 1e-3
    replayed = recorded + np.float32(3e-7) * (recorded < 1)
    assert judged(recorded, replayed, Tolerance.earned(64 * 2.0**-23)).verdict == "unchecked"


@pytest.mark.parametrize(("flipped", "verdict"), [(0b0100, "close"), (0b0110, "different")])
def test_only_the_undecided_bits_of_a_mask_may_flip(flipped, verdict):
    def ranges(allocation):
        mask = Output(allocation.address, "uint8", 2, bounds=np.uint8([[[0, 0b0101]]]))
        return library_ranges([mask], AllocationMap([allocation]), Criteria())

    assert judged(np.uint8([9, 9]), np.uint8([9, 9 ^ flipped]), ranges=ranges).verdict == verdict


def test_ulps_across_zero_and_the_whole_integer_range():
    assert elements.ulps(floats(1), floats(0x80000001)).tolist() == [2]
    assert elements.ulps(np.int64([-(2**63)]), np.int64([2**63 - 1])).tolist() == [2**64 - 1]


@pytest.mark.parametrize(
    ("index", "verdict"), [(6, "identical"), (7, "identical"), (8, "different"), (36, "identical")]
)
def test_a_library_calls_padding_is_not_compared(index, verdict):
    def ranges(allocation):
        return library_ranges(
            [Output(allocation.address, "float32", 6, 4, 32)], AllocationMap([allocation]), Criteria()
        )

    assert judged(VALUES, np.where(index == INDEX, 9, VALUES), ranges=ranges).verdict == verdict


def traits(body):
    module = ptx.index(
        ".version 8.0\n.target sm_90\n.address_size 64\n.entry k(.param .u64 a, .param .u64 b) {"
        ".reg .b16 h; .reg .b32 r, s, t; .reg .b64 p, q, d; .shared .b32 tile;"
        f"ld.param.u64 p, [a]; ld.param.u64 q, [b]; ld.global.b32 s, [q]; {body} }}"
    )
    return Traits.of(module, module.kernels["k"])


@pytest.mark.parametrize(
    ("body", "dtype"),
    [
        ("add.f32 r, s, s; st.global.b32 [p], r;", "float32"),
        (
            "add.f32 r, s, s; st.shared.b32 [tile], r; ld.shared.b32 t, [tile]; st.global.b32 [p], t;",
            "float32",
        ),
        ("st.global.f32 [p], s; mov.b32 r, 0; st.global.u32 [p+4], r;", "float32"),
        ("cvt.rn.bf16.f32 h, s; mad.wide.u32 d, s, 2, p; st.global.u16 [d], h;", "bfloat16"),
        ("cvt.rn.f16x2.f32 r, s, s; st.global.b32 [p], r;", "float16"),
        ("cvt.rzi.s32.f32 r, s; st.global.u32 [p], r; st.global.f32 [q], s;", "int32"),
        ("add.s32 r, s, 1; st.global.u32 [p], r; st.global.f32 [p+4], s;", "int32"),
        ("red.global.add.f64 [p], d;", "float64"),
    ],
)
def test_an_outputs_type_comes_from_the_arithmetic(body, dtype):
    assert dtype_of(traits(body).stores_through([0])) == dtype


@pytest.mark.parametrize(
    ("body", "dtype", "relative"),
    [
        ("add.rn.f32 r, s, s; fma.rn.f32 r, r, r, r; div.rn.f32 r, r, s;", "float32", 0),
        ("mul.f32 r, s, s;", "float32", 2**-17),
        ("mul.f32 r, s, s;", "float16", 2**-9),
        ("mul.f32 r, s, s;", "int32", 0),
        ("ex2.approx.f32 r, s;", "float32", 2**-15),
        ("ex2.approx.f32 r, s;", "float64", 2**-44),
        ("ex2.approx.f32 r, s; cvt.f64.f32 d, r;", "float64", 2**-15),
        ("atom.global.add.f32 r, [p], s;", "float32", 2**-13),
    ],
)
def test_tolerance_is_earned(body, dtype, relative):
    assert traits(body).earned.tolerance(dtype).relative == relative


def test_alignment_recovers_after_insertions_on_either_side():
    common = list(range(3 * WINDOW))
    left, right = ["a"] * 5 + common, common[:700] + ["b"] * 100 + common[700:]
    pairs = list(align(left, right, lambda item: item))
    assert [a for a, b in pairs if a is not None and b is not None] == common
    assert len(pairs) == len(common) + 105
