"""`check` and `compile` give one answer."""

import pytest

from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.preflight.check import check
from zluda_trace.replay.preflight.compile import compile_file
from zluda_trace.replay.preflight.devices import architecture

HEAD = ".version 8.3\n.target sm_90\n.address_size 64\n.extern .global .u32 elsewhere;\n"
RECURSIVE = ".func again() { call again; ret; }\n"
BODIES = {
    "plain": "",
    "wide": ".reg .b128 %w; atom.global.exch.b128 %w, [0], %w;",
    "deep": ".local .b8 a[400000]; st.local.u8 [a], 1;",
    "deeper": ".local .b8 a[4000000]; st.local.u8 [a], 1;",
    "roomy": ".shared .b8 a[300000]; st.shared.u8 [a], 1;",
    "growing": ".reg .b64 %t; alloca.u64 %t, 16;",
    "recursive": "call again;",
    "unlinked": "st.global.u32 [elsewhere], 1;",
}
EVERYWHERE = {"deeper", "roomy", "unlinked"}


@pytest.mark.parametrize(
    ("backend", "arch", "refused"),
    [
        ("cpu", "cpu", EVERYWHERE),
        ("hip", "gfx1100", {*EVERYWHERE, "wide", "deep"}),
        ("intel", "spirv", {*EVERYWHERE, "wide", "deep", "growing", "recursive"}),
    ],
)
def test_check_blocks_what_compile_refuses(tmp_path, backend, arch, refused):
    kernels = "".join(f".entry {name}() {{\n{body} ret; }}\n" for name, body in BODIES.items())
    (path := tmp_path / "k.ptx").write_text(HEAD + RECURSIVE + kernels)
    kinds = {name: each.kind for each in check(path, backend).blockers for name in each.kernels}
    assert kinds.keys() == refused
    assert (kinds["deeper"], kinds["roomy"], kinds["unlinked"]) == ("limit", "limit", "module")
    results = compile_file(path, arch, "*", tmp_path / "out", lambda done, total: None)
    failed = {r.task.kernel for r in results if any("need a linker" not in b.reason for b in r.blockers)}
    assert failed == refused


@pytest.mark.parametrize("name", ["gfx90a:xnack-", "amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-", "GFX90A"])
def test_an_architecture_may_be_spelt_as_rocminfo_does(name):
    assert architecture(name) == "gfx90a"


def test_a_card_that_we_lack_is_told_in_a_short_line():
    with pytest.raises(ReplayError, match=r"^gfx803 is not supported.{,70}$"):
        architecture("gfx803")
