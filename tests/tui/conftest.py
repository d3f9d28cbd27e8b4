from pathlib import Path

import pytest

from tests.tui.sample import write_pair


@pytest.fixture(scope="session")
def pair(tmp_path_factory):
    """The paths of the sample trace and its result. Tests must leave the folder as it is."""
    return write_pair(tmp_path_factory.mktemp("sample"))


@pytest.fixture
def own_pair(tmp_path, monkeypatch):
    """Another such pair, in the current folder."""
    monkeypatch.chdir(tmp_path)
    write_pair(tmp_path)
    return Path("app.db"), Path("app.hip.db")
