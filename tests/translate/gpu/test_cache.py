import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from zluda_trace.translate.cache import KernelCache, cache_key, compiler_identity


def test_keys_tell_their_parts_apart():
    keys = [cache_key("ab", "c"), cache_key("a", "bc"), cache_key(b"ab", "c"), cache_key("ab", "c", None)]
    assert len(set(keys)) == 4
    assert cache_key("ab", "c") == keys[0]


def test_an_entry_is_built_once(tmp_path):
    built = []
    for _ in range(2):
        assert KernelCache(tmp_path).fetch(cache_key(1), lambda: built.append(1) or b"code") == b"code"
    assert built == [1]


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"])
def test_a_damaged_entry_is_built_again(tmp_path, damage):
    cache = KernelCache(tmp_path)
    cache.put(cache_key(1), b"old code")
    (file,) = tmp_path.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert cache.fetch(cache_key(1), lambda: b"new code") == cache.get(cache_key(1)) == b"new code"


def test_an_entry_under_another_name_is_a_miss(tmp_path):
    cache = KernelCache(tmp_path)
    cache.put(cache_key(1), b"code")
    next(tmp_path.iterdir()).rename(tmp_path / f"{cache_key(2)}.kernel")
    assert cache.get(cache_key(2)) is None


def test_the_entries_used_longest_ago_go_first(tmp_path):
    cache = KernelCache(tmp_path, limit=3500)
    for number in range(3):
        cache.put(cache_key(number), bytes(1000))
        os.utime(tmp_path / f"{cache_key(number)}.kernel", (number, number))
    cache.get(cache_key(0))
    cache.put(cache_key(3), bytes(1000))
    assert [cache.get(cache_key(number)) is not None for number in range(4)] == [True, False, True, True]


def test_readers_never_see_half_an_entry(tmp_path):
    versions = [bytes([number]) * 200_000 for number in range(4)]
    KernelCache(tmp_path).put(cache_key(1), versions[0])

    def churn(data):
        cache = KernelCache(tmp_path)
        return {cache.put(cache_key(1), data) or cache.get(cache_key(1)) for _ in range(30)}

    with ThreadPoolExecutor(4) as threads:
        assert set().union(*threads.map(churn, versions)) <= set(versions)


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    assert KernelCache(tmp_path / "file" / "below").fetch(cache_key(1), lambda: b"code") == b"code"


def test_warm_info_and_clear(cli, kernels_ptx, tmp_path):
    def cache(*arguments):
        done = cli("cache", *arguments, "--json", env={"ZLUDA_TRACE_CACHE": str(tmp_path)})
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    (tmp_path / "notes.kernel").write_text("not ours")
    assert cache("warm", kernels_ptx, "--arch", "sm_90", "--kernel", "[wc]??[kn]*")["compiled"] == 2
    assert cache("info")["entries"] == 2
    assert cache("clear") == {"removed": 2}
    assert [file.name for file in tmp_path.iterdir()] == ["notes.kernel"]


@pytest.mark.parametrize("table", ["special_functions.txt", "images/srgb.txt"])
def test_the_key_covers_the_tables(monkeypatch, table):
    read, before = Path.read_bytes, compiler_identity.__wrapped__()
    monkeypatch.setattr(Path, "read_bytes", lambda path: read(path) + b"1" * path.match(table))
    assert compiler_identity.__wrapped__() != before
