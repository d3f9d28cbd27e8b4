"""What someone who adds a rule or a target can count on."""

import sys

import pytest

from tests.translate.devices.cpu.harness import kernel, run
from zluda_trace.common import ptx
from zluda_trace.translate import targets
from zluda_trace.translate.devices import DeviceChoice, open_device
from zluda_trace.translate.lowering import dry_run, rules
from zluda_trace.translate.lowering.kernel import blockers
from zluda_trace.translate.targets import gpu_compiler as compiler


@pytest.fixture
def rule(monkeypatch, tmp_path):
    """The decorator, for rules that last one test."""
    monkeypatch.setenv("ZLUDA_TRACE_CACHE", str(tmp_path))
    monkeypatch.setattr(dry_run, "_PASSED", set())
    known = set(rules.table())
    yield rules.rule
    for opcode in set(rules.table()) - known:
        del rules.table()[opcode]
    rules.find.cache_clear()


def store(op):
    op.target.store(op.access(0, "i32"), [op.source(1)])


def test_a_new_rule_with_effects_needs_nothing_else(rule):
    """Were it taken for pure, its guard would not become a branch, and every lane would store."""
    rule("multimem st global b32")(store)
    text = kernel("setp.lt.u32 %p0, %t, 3; @%p0 multimem.st.global.b32 [%mine], 7;")
    assert run(open_device(DeviceChoice("cpu")), text).tolist() == [7] * 3 + [0] * 29


def test_a_rule_that_does_more_than_the_table_of_effects_says_is_refused(rule):
    rule("scribble global b32")(store)
    (blocker,) = blockers(ptx.index(kernel("scribble.global.b32 [%mine], 7;")), "k")
    assert "STORE" in blocker.reason
    assert "effects.py" in blocker.reason


def test_a_new_target_is_one_file(monkeypatch, tmp_path):
    (tmp_path / "novel.py").write_text(
        "from zluda_trace.translate.targets.nvptx import NvptxTarget\n"
        "class Novel(NvptxTarget):\n"
        "    architectures = ('novel1',)\n"
    )
    monkeypatch.setattr(targets, "__path__", [*targets.__path__, str(tmp_path)])
    found = compiler._find_targets()
    assert found == {**compiler.TARGETS, "novel1": sys.modules.pop(f"{targets.__name__}.novel").Novel}
