"""A small file may not cost much memory, disk or time."""

import struct
import tracemalloc
import zipfile

import pytest
import zstandard

from tests.replay.preflight.test_check import Recording
from zluda_trace.common.errors import UserError
from zluda_trace.replay.preflight.check import check
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.writer import TraceWriter

HEAD = b".version 8.0\n.target sm_80\n.address_size 64\n"
MIB = 1 << 20
BLANK = HEAD + b".entry good() { ret; }" + b" " * (20 * MIB)
LONG = HEAD + b".entry good() {" + b"ret;" * 300_000 + b"}"


def as_trace(path, text):
    with TraceWriter(path, capture="calls") as writer:
        recording = Recording(writer)
        writer.put(r.Module(1, 1, 0, None, None, writer.add_image("ptx", text), {}))
        recording.launch("good")


def as_fatbin(path, text, copies=1):
    data = zstandard.compress(text)
    header = struct.pack("<H2xIQI8xI8xQ8xQ", 1, 64, len(data), len(data), 80, 0x8000, len(text))
    path.write_bytes((struct.pack("<IHHQ", 0xBA55ED50, 1, 16, 64 + len(data)) + header + data) * copies)


def as_zstd(path, text):
    path.write_bytes(zstandard.compress(text))


@pytest.mark.parametrize("save", [as_trace, as_fatbin, as_zstd])
@pytest.mark.parametrize(("text", "limit"), [(BLANK, "16 MiB"), (LONG, "200,000")], ids=["blank", "long"])
def test_ptx_that_expands_too_far_is_refused_with_the_limit(tmp_path, save, text, limit):
    save(tmp_path / "small", HEAD + b".entry good() { ret; }")
    assert check(tmp_path / "small", "cpu").kernels == 1
    save(tmp_path / "large", text)
    with pytest.raises(UserError, match=f"{limit}.*which is the limit"):
        check(tmp_path / "large", "cpu")


def test_many_modules_add_up(tmp_path):
    as_fatbin(tmp_path / "many", BLANK[: 8 * MIB], copies=100)
    with pytest.raises(UserError, match="64 MiB"):
        check(tmp_path / "many", "cpu")


@pytest.mark.parametrize(
    ("member", "mebibytes", "words"),
    [("trace.db", 70, "the limit"), ("run/log.txt", 70, "the limit"), ("trace.db", 8, "is not a trace")],
)
def test_a_zip_is_refused_before_it_is_unpacked(tmp_path, monkeypatch, member, mebibytes, words):
    with zipfile.ZipFile(tmp_path / "sent.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(member, bytes(mebibytes * MIB))
    read, sizes = zipfile.ZipExtFile.read, []

    def counting(file, size=-1):
        sizes.append(len(data := read(file, size)))
        return data

    monkeypatch.setattr(zipfile.ZipExtFile, "read", counting)
    with pytest.raises(UserError, match=words):
        check(tmp_path / "sent.zip", "cpu")
    assert sum(sizes) < MIB


def test_a_huge_variable_is_not_built(tmp_path):
    kernel = b".entry good() { st.global.u8 [x], 1; ret; }"
    (tmp_path / "k.ptx").write_bytes(HEAD + b".global .b8 x[2][200000000] = {{1}, {1}};" + kernel)
    tracemalloc.start()
    try:
        assert check(tmp_path / "k.ptx", "cpu").blockers == []
        assert tracemalloc.get_traced_memory()[1] < 100 * MIB
    finally:
        tracemalloc.stop()
