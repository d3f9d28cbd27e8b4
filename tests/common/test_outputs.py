import errno
import os
import stat

import pytest

from zluda_trace.common.errors import OutputError
from zluda_trace.common.outputs import writing


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "old.txt"
    path.write_text("old")
    return path


def test_a_file_is_replaced_only_when_asked_and_stays_as_private(old):
    old.chmod(0o600)
    with pytest.raises(OutputError, match="--force"), writing(old, replace=False):
        pass
    with writing(old, replace=True) as draft:
        draft.write_text("new")
        assert old.read_text() == "old"
    assert old.read_text() == "new"
    assert stat.S_IMODE(old.stat().st_mode) == 0o600
    assert list(old.parent.iterdir()) == [old]


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_never_replaced_under_any_name(old, link):
    link(old, other := old.with_name("other"))
    with pytest.raises(OutputError, match="is an input"), writing(other, replace=True, inputs=[None, old]):
        pass
    assert old.read_text() == "old"


@pytest.mark.parametrize(
    ("error", "raised", "words"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), OutputError, r"old\.txt: No space left"),
        (KeyboardInterrupt("stopped"), KeyboardInterrupt, "stopped"),
    ],
)
def test_a_failure_keeps_the_old_file_and_leaves_nothing(old, error, raised, words):
    with pytest.raises(raised, match=words), writing(old, replace=True) as draft:
        draft.write_text("half")
        raise error
    assert old.read_text() == "old"
    assert list(old.parent.iterdir()) == [old]


def test_a_device_is_written_to_and_not_replaced(tmp_path):
    (full := tmp_path / "full").symlink_to("/dev/full")
    with pytest.raises(OutputError, match="full: No space left"), writing(full, replace=False) as draft:
        draft.write_text("text")
    assert full.is_char_device()
