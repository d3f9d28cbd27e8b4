"""Every device against the recording, and the suite against itself."""

from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np
import pytest

from tests.conformance import forms, kernels, recording, runner, values
from tests.conformance.form import all_rules
from zluda_trace.common import ptx
from zluda_trace.translate.devices import DeviceChoice, open_device
from zluda_trace.translate.lowering.kernel import prepare
from zluda_trace.translate.lowering.rules import find

DEVICES = [
    pytest.param(DeviceChoice("cpu"), id="cpu"),
    pytest.param(DeviceChoice("cuda"), id="cuda", marks=pytest.mark.cuda),
    pytest.param(DeviceChoice("cuda", translate=True), id="nvptx", marks=pytest.mark.cuda),
    pytest.param(DeviceChoice("hip"), id="hip", marks=pytest.mark.hip),
    pytest.param(DeviceChoice("intel"), id="intel", marks=pytest.mark.intel),
]


@pytest.fixture(scope="module")
def cpu():
    device = open_device(DeviceChoice("cpu"))
    yield device
    device.close()


def entries(family):
    return recording.load(recording.FOLDER / f"{family}.xz")[1]


def named(family, *globs):
    return [form for form in forms.family(family) if any(fnmatchcase(form.name, glob) for glob in globs)]


def failures(device, family, chosen):
    judgements = list(runner.check(device, chosen, entries(family)))
    assert len(judgements) == len(chosen) > 0
    return [str(judgement) for judgement in judgements if judgement.verdict != "match"]


SAMPLES = {
    "warpgroup": [
        "*k16.f32.f16.f16 transposed rows of 128",
        "*n8k32.f32.e4m3.e5m2",
        "*k64.s32.s8.u8 rows of 32",
    ],
    forms.MODELLED: ["cvt*", "*matrix*", "*mxf4.*"],
}
"""Of the families that take long to compile, and so run whole only with the slow tests."""
SAMPLES_ON_INTEL = {
    "warpgroup": SAMPLES["warpgroup"],
    "asynchronous": ["*tile* swizzle 3", "*im2col* with steps", "cp.reduce*add* f16", "*to the other block"],
}
"""Intel's runtime takes two minutes to compile each of these families: `check --backend intel` runs all."""


@pytest.mark.parametrize("family", SAMPLES)
def test_a_sample_of_each_slow_family_matches(cpu, family):
    assert all(named(family, glob) for glob in SAMPLES[family])
    assert failures(cpu, family, named(family, *SAMPLES[family])) == []


@pytest.mark.parametrize(
    "family", [pytest.param(name, marks=[pytest.mark.slow] * (name in SAMPLES)) for name in forms.FAMILIES]
)
@pytest.mark.parametrize("choice", DEVICES)
def test_every_form_gives_what_the_hardware_gave(choice, family):
    if family == forms.MODELLED and choice.backend == "cuda" and not choice.translate:
        pytest.skip("a card may round these otherwise than the model does: record them on it")
    globs = SAMPLES_ON_INTEL.get(family, ["*"]) if choice.backend == "intel" else ["*"]
    assert all(named(family, glob) for glob in globs)
    device = open_device(choice)
    try:
        assert failures(device, family, named(family, *globs)) == []
    finally:
        device.close()


def test_approximate_functions_give_the_hardwares_bits_on_millions_of_inputs(cpu):
    assert failures(cpu, forms.SWEEPS, named(forms.SWEEPS, "some *")) == []


FAULTS = {
    "shuffles": ("warp", ["shfl.sync.*, 32, *", "shfl.sync.*, 33, 0x1e*", "shfl.sync.*, 63, 0x1f, *"]),
    "denormals and rounding": ("floating", ["div.r?.*f32", "sqrt.r?.*f32", "* near underflow"]),
    "conversions": ("convert", ["cvt.rni.sat.*.f32", "cvt.sat.*32", "cvt.r?.f16.f64"]),
    "float min and max": ("floating", ["m??.f32", "m??.NaN.f32", "m??.f16x2"]),
    "unsigned min and max": ("integer", ["min.u??", "max.u??"]),
    "bit operations": ("bits", ["sh?.???", "prmt.b32", "clz.b64", "popc.b64", "bfe.?64"]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_known_faults_of_translators_are_absent_from_optimised_code_too(fault, monkeypatch):
    """The other tests run code from the quick tier, as a short launch does."""
    monkeypatch.setenv("ZLUDA_TRACE_CPU_TIER", "optimised")
    family, globs = FAULTS[fault]
    assert all(named(family, glob) for glob in globs)
    device = open_device(DeviceChoice("cpu"))
    try:
        assert failures(device, family, named(family, *globs)) == []
    finally:
        device.close()


def test_the_recording_is_from_nvidia_hardware_and_small():
    paths = list(recording.FOLDER.iterdir())
    assert {path.stem for path in paths} == {*forms.FAMILIES, forms.SWEEPS} - {forms.MODELLED}
    assert all(recording.load(path)[0].startswith("NVIDIA H") for path in paths)
    assert sum(path.stat().st_size for path in paths) < 2 << 20


def test_every_rule_for_what_a_thread_computes_has_a_form():
    used = {rule for form in forms.every_form() for rule in form.rules}
    rewritten = [
        named("fusion", "f32: mul, add", "f32: div.full, add"),
        named("warpgroup", "*n8k16.f32.f16.f16"),
        named("asynchronous", "*tile* swizzle 0"),
    ]
    for pack in rewritten:
        instructions = prepare(ptx.index(kernels.source(pack)), "forms").routines["forms"].instructions
        used |= {find(each.opcode, each.modifiers).meaning for each in instructions}
    defined = {rule.meaning for _, rule in all_rules() if ".instructions." in rule.meaning.__module__}
    assert defined
    assert defined - used == set()


def test_the_hardware_keeps_within_the_bounds_that_others_are_held_to():
    chosen = named("approximate", "*.f32", "*16", "*x2")
    assert chosen
    for form in chosen:
        expected = entries("approximate")[form.name].results
        inputs = [column[: len(expected[0])] for column in values.inputs(form.inputs)]
        # Ones stand in for the hardware's results, so that being equal to them is no excuse.
        number = values.KINDS[form.results[0]].number
        floats = values.decode(expected[0].view(f"u{np.dtype(number).itemsize}"), number)
        ordinary = (np.isfinite(floats) & (floats != 0)).reshape(len(expected[0]), -1).all(axis=1)
        ones = values.encode(np.ones(len(floats)), number).astype(f"u{np.dtype(number).itemsize}")
        stand_in = [ones.view(expected[0].dtype)]
        assert ordinary.any(), form.name
        assert form.bound(inputs, expected, stand_in)[ordinary].all(), form.name
        assert not form.bound(inputs, [expected[0] ^ 1 << 8 * expected[0].itemsize - 4], expected).all(), (
            form.name
        )


@pytest.fixture(scope="module")
def run(cpu):
    (form,) = named("floating", "add.rz.f32")
    return form, kernels.Bench(cpu).run([form])[0][0], entries("floating")[form.name]


@pytest.mark.parametrize(("case", "words"), [(5, "case 5 "), (2047, "digest")])
def test_one_wrong_bit_is_a_mismatch(run, case, words):
    form, results, entry = run
    wrong = results.copy()
    wrong[case] ^= 1
    judgement = runner.judge(form, [wrong], entry)
    assert judgement.verdict == "mismatch"
    assert words in judgement.detail


def test_nan_payloads_do_not_count(run):
    form, results, entry = run
    nan = np.isnan(results.view("f4"))
    assert nan.any()
    assert runner.judge(form, [np.where(nan, np.uint32(0xFFC12345), results)], entry).verdict == "match"


def test_a_changed_form_is_unrecorded(run):
    form, results, entry = run
    assert runner.judge(replace(form, code=form.code + " "), [results], entry).verdict == "unrecorded"


@pytest.mark.parametrize(("meaning", "verdict"), [(np.subtract, "match"), (np.add, "mismatch")])
def test_a_reference_stands_in_only_until_the_form_is_recorded(cpu, meaning, verdict):
    (form,) = named("integer", "sub.u32")
    form = replace(form, reference=lambda a, b: [meaning(a, b)])
    assert [judgement.verdict for judgement in runner.check(cpu, [form], {})] == [verdict]
    assert failures(cpu, "integer", [form]) == []


def test_an_unknown_instruction_costs_only_its_own_form(cpu):
    first, second = named("integer", "add.u32", "sub.u32")
    broken = replace(first, code="frobnicate.u32 %r0, %x0;")
    verdicts = {j.form: j.verdict for j in runner.check(cpu, [broken, second], entries("integer"))}
    assert verdicts == {"add.u32": "untranslated", "sub.u32": "match"}
