"""The computations behind the viewer, against plain loops and whole arrays."""

import sqlite3
import struct

import numpy as np
import pytest

from tests.tui import sample
from zluda_trace.common.progress import no_progress
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.memory import RecordedMemory
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.writer import TraceWriter
from zluda_trace.tui.models.addresses import Places
from zluda_trace.tui.models.buffers import Buffer
from zluda_trace.tui.models.comparison import EQUAL, NOT_FINITE, Comparison, Grid, bins
from zluda_trace.tui.models.entries import Browser
from zluda_trace.tui.models.filters import CallFilter
from zluda_trace.tui.models.opening import open_browser
from zluda_trace.tui.models.parameters import ParameterReader
from zluda_trace.tui.models.rows import rows_of
from zluda_trace.tui.models.wording import short_name, size_text, time_text


def test_paging_finds_what_a_scan_finds_in_both_directions(tmp_path):
    path = sample.write_long(tmp_path / "long.db", 5000)
    with sqlite3.connect(path) as database:
        database.execute("UPDATE calls SET id = id + 1000000000000 WHERE id > 4990")
    ids = [*range(1, 4991), *range(10**12 + 4991, 10**12 + 5001)]
    with open_browser(path) as browser:
        for wanted, expected in {
            CallFilter(): ids,
            CallFilter(kernel="lift"): ids[99:4990:100],
            CallFilter(errors=True): [2501],
            CallFilter(text="synchronize"): [id for id in ids if id % 100],
        }.items():
            assert [call.id for call in browser.calls.take(wanted, 1, 10**6)] == expected
            assert [call.id for call in browser.calls.take(wanted, 10**13, -(10**6))] == expected[::-1]


def test_an_address_that_is_used_again_names_the_allocation_of_its_time(tmp_path):
    lives = {1: (1, 1000), 2: (1020, 1030), 3: (1030, 3000), 4: (3500, None)}
    with TraceWriter(tmp_path / "reuse.db") as writer:
        for id, (born, died) in lives.items():
            writer.put(r.Allocation(id, 1, 0, "device", sample.BASE, 256, born, died))
        writer.put(r.Allocation(5, 2, 0, "global", sample.BASE, 256, 1, name="table"))
    with Trace(tmp_path / "reuse.db") as trace:
        book = Places(trace)
        expected = {
            5: "alloc1+0x10",
            1005: "None",
            1029: "alloc2+0x10",
            1030: "alloc3+0x10",
            2999: "alloc3+0x10",
        }
        expected |= {3100: "None", 4200: "alloc4+0x10"}
        for step in [*expected, *reversed(expected)]:
            assert str(book.place(sample.BASE + 16, 1, step)) == expected[step]
        assert str(book.place(sample.BASE, 2, 5)) == "table"
        assert book.place(sample.BASE + 256, 1, 5) is None


@pytest.mark.parametrize(
    ("dtype", "offset"), [("float32", 0), ("float64", 4), ("uint16", 4001), ("uint8", 77)]
)
def test_differences_are_those_of_the_whole_arrays(pair, dtype, offset):
    with open_browser(*pair) as browser:
        row = rows_of(browser.entry(sample.WRONG))[0]
        allocation = browser.trace.get(r.Allocation, 1)
        buffer = Buffer(allocation, offset, allocation.size - offset, dtype, "", "differs")
        native, translated = (
            np.frombuffer(
                RecordedMemory(browser.trace, result).read(allocation, row.action.step.id),
                dtype,
                buffer.length,
                offset,
            )
            for result in (None, browser.result)
        )
        expected = np.flatnonzero(native != translated)
        comparison, grid = Comparison(row, buffer), Grid.fit(buffer.length, 100, 30, 7)
        survey = comparison.survey(grid, no_progress)
        assert survey.histogram.sum() == len(expected)
        assert set(np.flatnonzero(survey.heat != EQUAL)) == set(grid.cells_of(expected))
        starts, at = [], -2
        while (at := comparison.next_difference(at, False, no_progress)) is not None:
            starts.append(at)
        assert starts == [index for index in expected if index - 1 not in expected]


@pytest.mark.parametrize(
    ("type_name", "data", "text"),
    [
        ("float2", struct.pack("<2f", 0.1, -2), "{0.1, -2.0}"),
        ("dim3", struct.pack("<3I", 1 << 31, 2, 1), "{2147483648, 2, 1}"),
        ("int", struct.pack("<i", -(1 << 30)), "-1073741824"),
        ("double", struct.pack("<d", 1e-3), "0.001"),
        ("Alpha", struct.pack("<f", 0.5), "0.5f"),
        ("char*", struct.pack("<Q", 0x1234), "0x1234"),
        ("Big", bytes(40), "{40 bytes}"),
    ],
)
def test_a_parameter_is_read_as_its_type(type_name, data, text):
    kernel = r.Kernel(1, 1, "k", f"k(bool, {type_name})", [[0, 1], [8, len(data)]])
    launch = r.Launch(1, 1, 1, 1, 1, 1, 1, 1, 0, bytes(8) + data)
    assert ParameterReader(None).read(kernel, launch, lambda address: None)[1].text == text


def test_the_histograms_bins():
    one = np.ones(6, np.float32)
    other = (one.view(np.uint32) + np.array([1, 2, 3, 257, 1 << 25, 1 << 30], np.uint32)).view(np.float32)
    assert bins(one, other).tolist() == [1, 2, 3, 6, 8, NOT_FINITE]
    assert bins(np.float32([0.0]), np.float32([-0.0])).tolist() == [0]


def test_only_the_pages_in_sight_or_in_dispute_are_read(tmp_path, monkeypatch):
    pages = 1 << 18
    with TraceWriter(tmp_path / "big.db") as writer:
        trace = sample.Recording(writer)
        allocation = r.Allocation(1, 1, 0, "device", sample.BASE, pages * 4096, 1)
        writer.put(allocation)
        for first, count, page in (
            (0, pages, bytes(4096)),
            (pages - 2, 1, bytes(4092) + struct.pack("<f", 5)),
        ):
            trace.call("cuCtxSynchronize")
            writer.put(trace.step("found"))
            writer.add_contents(hashes := sample.hash_pages(page), page)
            writer.add_write(trace.last_step, 1, first, np.repeat(hashes, count))
    read, contents = [], RecordedMemory.contents
    monkeypatch.setattr(
        RecordedMemory, "contents", lambda self, hashes: read.append(len(hashes)) or contents(self, hashes)
    )
    with Trace(tmp_path / "big.db") as trace:
        comparison = Comparison(
            rows_of(Browser(trace).entry(2))[0], Buffer(allocation, 0, 1 << 30, "float32", "", "")
        )
        index = comparison.first_difference()
        assert index == (pages - 1) * 1024 - 1
        assert comparison.read(comparison.sides[-1], index, index + 2).values.tolist() == [5, 0]
        assert comparison.survey(Grid.fit(1 << 28, 1 << 14, 64, 16), no_progress).histogram.sum() == 1
    assert sum(read) < 10


@pytest.mark.parametrize(
    ("demangled", "short"),
    [
        ("void reduce<float, 256u>(float*, unsigned int)", "reduce<float, 256u>"),
        ("(anonymous namespace)::step(void (*)(int), int)", "step"),
        ("triton_kernel", "triton_kernel"),
        (
            "std::enable_if<!(false), void>::type internal::gemvx::kernel<int, float>(P<int>)",
            "kernel<int, float>",
        ),
        ("void outer::Dispatch<float, some::long_tag_name>::sweep<256>(float*)", "sweep<256>"),
        (
            "void at::native::vectorized_kernel<4, at::native::Gelu(at::Iterator&)::'lambda'(float)>(int)",
            "vectorized_kernel<4, Gelu>",
        ),
        (
            "void ns::inner::elementwise_kernel<4, ns::Add<float, ns::Tag>, std::array<char*, 3ul> >(int)",
            "elementwise_kernel<4, Add, array>",
        ),
    ],
)
def test_short_names(demangled, short):
    assert short_name(demangled) == short


def test_sizes_and_times():
    assert [size_text(n) for n in (0, 1023, 1024, 1536, 1 << 30)] == [
        "0 B",
        "1023 B",
        "1 KiB",
        "1.5 KiB",
        "1 GiB",
    ]
    assert [time_text(n) for n in (7, 1234, 45_600_000, 321 * 10**9)] == [
        "7 ns",
        "1.23 µs",
        "45.6 ms",
        "321 s",
    ]
