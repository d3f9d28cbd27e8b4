import subprocess
from functools import partial

import pytest

from zluda_trace.common.errors import BuildError
from zluda_trace.common.native import build_library, load_library

SEVEN = {"seven.c": "int seven(void) { return 7; }"}


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ZLUDA_TRACE_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize("damage", [lambda data: data[:1000], lambda data: bytes(len(data))])
def test_a_damaged_library_is_built_again(damage):
    build = partial(build_library, "libseven.so", [], generated=SEVEN)
    whole = (path := build()).read_bytes()
    path.write_bytes(damage(whole))
    assert build().read_bytes() == whole


def test_building_names_what_is_wrong(monkeypatch):
    with pytest.raises(BuildError, match="undeclared"):
        build_library("libbad.so", [], generated={"bad.c": "int f(void) { return nothing; }"})
    monkeypatch.setenv("CC", "no-such-cc")
    with pytest.raises(BuildError, match=r"needs a C compiler.*no-such-cc"):
        build_library("libgood.so", [], generated={"good.c": "int f(void) { return 1; }"})


def test_only_a_library_for_another_process_needs_the_cache(tmp_path):
    (tmp_path / "cache").touch()
    assert load_library("libseven.so", [], generated=SEVEN).seven() == 7
    with pytest.raises(BuildError, match="Set ZLUDA_TRACE_CACHE"):
        build_library("libseven.so", [], generated=SEVEN)


def test_zig_builds_where_there_is_no_compiler(monkeypatch):
    with monkeypatch.context() as bare:
        bare.setenv("PATH", "")
        bare.delenv("CC", raising=False)
        flags = ["-Wl,-z,initfirst", "-nostdlib", "-fno-builtin"]
        path = build_library("libseven.so", [], generated=SEVEN, flags=flags)
        assert load_library("libseven.so", [], generated=SEVEN, flags=flags).seven() == 7
    assert "INITFIRST" in subprocess.check_output(["readelf", "--dynamic", path], text=True)
