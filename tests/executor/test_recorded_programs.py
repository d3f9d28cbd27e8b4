"""Old programs, and those that share memory, recorded on our libraries and replayed."""

import pytest

from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

pytestmark = pytest.mark.slow


def replayed(cli, program, folder):
    """The trace, and the verdict and the kernel's name in each line that has them."""
    cli("record", "--backend", "cpu", "-o", path := folder / "trace.db", "--", program, "recorded")
    lines = (line.split() for line in cli("replay", path, "--backend", "cpu").stdout.splitlines())
    return path, [(words[1], words[2]) for words in lines if words and words[0].replace(".", "").isdigit()][
        :-1
    ]


def test_launches_that_are_set_up_are_judged_and_those_with_references_are_not(cli, build, tmp_path):
    path, verdicts = replayed(cli, build("legacy"), tmp_path)
    with_references = {("untranslated", name) for name in ("fetch", "sample", "paint")}
    assert set(verdicts) == {("identical", "place"), *with_references}
    with Trace(path) as trace:
        grids = {launch.grid for launch in trace.scan(r.Launch) if launch.block == (4, 3, 2)}
        assert grids == {(1, 1, 1), (5, 6, 1), (7, 1, 1)} and not trace.meta.get("gaps")


def test_memory_that_was_opened_twice_outlives_the_first_close(cli, build, tmp_path):
    _, verdicts = replayed(cli, build("ipc"), tmp_path)
    assert [verdict for verdict, _ in verdicts] == 7 * ["identical"]
