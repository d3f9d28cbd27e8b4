"""Every instruction in the index of the manual (PTX ISA 9.1) is translated, or is listed with its reason."""

import re
from pathlib import Path

import pytest

from tests.conformance import page
from tests.conformance.form import all_entries
from zluda_trace.translate.lowering.kernel import blockers

INDEX = """
abs activemask add add.cc addc alloca and applypriority atom bar bar.warp.sync barrier barrier.cluster bfe bfi
bfind bmsk brev brkpt call clusterlaunchcontrol.query_cancel clusterlaunchcontrol.try_cancel clz cnot copysign
cos cp.async cp.async.bulk cp.async.bulk.commit_group cp.async.bulk.prefetch cp.async.bulk.prefetch.tensor
cp.async.bulk.tensor cp.async.bulk.wait_group cp.async.commit_group cp.async.mbarrier.arrive cp.async.wait_all
cp.async.wait_group cp.reduce.async.bulk cp.reduce.async.bulk.tensor createpolicy cvt cvt.pack cvta discard
div dp2a dp4a elect.sync ex2 fence fma fns getctarank griddepcontrol isspacep istypep ld ld.global.nc ldmatrix
ldu lg2 lop3 mad mad.cc mad24 madc mapa match.sync max mbarrier.arrive mbarrier.arrive_drop
mbarrier.complete_tx mbarrier.expect_tx mbarrier.init mbarrier.inval mbarrier.pending_count mbarrier.test_wait
mbarrier.try_wait membar min mma mma.sp mma.sp::ordered_metadata mov movmatrix mul mul24
multimem.cp.async.bulk multimem.cp.reduce.async.bulk multimem.ld_reduce multimem.red multimem.st nanosleep neg
not or pmevent popc prefetch prefetchu prmt rcp rcp.approx.ftz.f64 red red.async redux.sync rem rsqrt
rsqrt.approx.ftz.f64 sad selp set setmaxnreg setp shf shfl shfl.sync shl shr sin slct sqrt st st.async st.bulk
stackrestore stacksave stmatrix sub sub.cc subc suld suq sured sust szext tanh tcgen05.alloc tcgen05.commit
tcgen05.cp tcgen05.dealloc tcgen05.fence tcgen05.ld tcgen05.mma tcgen05.mma.sp tcgen05.mma.ws
tcgen05.mma.ws.sp tcgen05.relinquish_alloc_permit tcgen05.shift tcgen05.st tcgen05.wait
tensormap.cp_fenceproxy tensormap.replace testp tex tld4 trap txq vabsdiff vabsdiff2 vabsdiff4 vadd vadd2
vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4 vote vote.sync vset vset2 vset4 vshl vshr vsub
vsub2 vsub4 wgmma.commit_group wgmma.fence wgmma.mma_async wgmma.mma_async.sp wgmma.wait_group wmma.load
wmma.mma wmma.store xor
"""
CONTROL_FLOW = ("bra END; END:", "T: .branchtargets END; brx.idx %r0, T; END:", "ret;", "exit;")
"""The rest of it. These have no rules."""


def has_a_meaning(name):
    opcode, *modifiers = name.split(".")
    accepted = (
        {word for slot, _ in entry.slots for word in slot} for own, entry in all_entries() if own == opcode
    )
    return any(words.issuperset(modifiers) for words in accepted)


def test_the_opcodes_that_have_no_meaning_are_those_in_the_list():
    text = Path(__file__).with_name("page.md").read_text()
    listed = set(re.findall(r"^\| `(\w+)` \| \w.{20,} \|$", text, re.MULTILINE))
    lacking = {name for name in INDEX.split() if not has_a_meaning(name)}
    assert lacking == {name for name in INDEX.split() if name.partition(".")[0] in listed}
    assert {name.partition(".")[0] for name in lacking} == listed


@pytest.mark.parametrize("code", CONTROL_FLOW)
def test_control_flow_is_translated(code):
    assert blockers(page.module(code), "example") == []
