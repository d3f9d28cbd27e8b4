"""What can be said of the AMD target with no AMD GPU. test_devices.py runs its kernels on the host too."""

import io
from fnmatch import fnmatchcase

import pytest
from elftools.elf.elffile import ELFFile

from tests.conformance import forms, recording, runner
from tests.translate.gpu.waves import on_the_host
from zluda_trace.translate.targets.amdgpu import WAVE_SIZES, link, target
from zluda_trace.translate.targets.gpu_compiler import Source, compile_kernel

OWN_FORMS = {
    "approximate": ["ex2.*.f32", "lg2.*.f32", "rcp.approx*.f32", "*sqrt.approx*.f32", "tanh.*.f32"],
    "integer": ["dp4a.*"],
    "bits": ["prmt.b32*"],
    "warp": ["*"],
}
"""Those that the target does not leave to the portable rules."""
EVERY_INTRINSIC = """.version 8.0
.target sm_80
.address_size 64
.entry k(.param .u64 p) {
    .reg .b64 %a, %t; .reg .b32 %r; .reg .pred %p;
    ld.param.u64 %a, [p]; mov.u32 %r, %tid.x; mov.u64 %t, %clock64;
    dp4a.u32.u32 %r, %r, %r, %r; dp4a.s32.s32 %r, %r, %r, %r; dp4a.s32.u32 %r, %r, %r, %r;
    prmt.b32 %r, %r, 7, 0x1405; tanh.approx.f32 %r, %r; lg2.approx.ftz.f32 %r, %r;
    rsqrt.approx.ftz.f32 %r, %r; sqrt.approx.ftz.f32 %r, %r; fma.rn.f16x2 %r, %r, %r, %r;
    shfl.sync.bfly.b32 %r, %r, 1, 31, -1; setp.eq.u32 %p, %r, 1; vote.sync.ballot.b32 %r, %p, -1;
    bar.sync 0; nanosleep.u32 %r; atom.global.add.f32 %r, [%a], %r; st.global.u64 [%a+8], %t;
    @%p trap;
    ret;
}"""
XNACK, SRAMECC = 8, 10
"""Where their two bits are in a code object's flags: 0 for a processor without, 1 for either setting."""


@pytest.mark.parametrize("arch", ["gfx1100", "gfx942"])
def test_its_own_instructions_give_what_nvidias_hardware_gave(arch):
    with on_the_host(arch) as device:
        for family, globs in OWN_FORMS.items():
            chosen = [f for f in forms.family(family) if any(fnmatchcase(f.name, glob) for glob in globs)]
            entries = recording.load(recording.FOLDER / f"{family}.xz")[1]
            judgements = list(runner.check(device, chosen, entries, cases=128))
            assert len(judgements) == len(chosen) > 0
            assert [str(each) for each in judgements if each.verdict != "match"] == []


def test_every_processor_gets_code_that_loads_whatever_its_features(monkeypatch):
    module, objects = Source(EVERY_INTRINSIC).module, {}
    monkeypatch.setattr(target, "link", lambda relocatable, arch: objects.setdefault(arch, relocatable))
    flags = {
        arch: ELFFile(io.BytesIO(compile_kernel(module, "k", arch).code))["e_flags"] for arch in WAVE_SIZES
    }
    assert len({each & 0xFF for each in flags.values()}) == len(WAVE_SIZES)
    assert {each >> bits & 3 for each in flags.values() for bits in (XNACK, SRAMECC)} == {0, 1}
    for arch in ("gfx950", "gfx1153", "gfx1201"):
        linked = ELFFile(io.BytesIO(link.link(objects[arch], arch)))
        assert (linked["e_type"], linked["e_flags"]) == ("ET_DYN", flags[arch])
