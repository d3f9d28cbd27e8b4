"""What a bundle takes along, and its HTML page."""

import json
import shutil
import zipfile
from html.parser import HTMLParser

import pytest

from tests.replay.recorded import TRACES, altered
from zluda_trace.replay import api
from zluda_trace.replay.diff.pair import open_pair
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.share.bundle import write_bundle
from zluda_trace.replay.share.source_files import SourceFiles
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.pages import hash_pages
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.writer import TraceWriter

DEMO, PLANTED = TRACES / "demo.db", TRACES / "demo.planted.db"
MARKUP = '<img src=x onerror="go()"></td>&amp;$body'


class Page(HTMLParser):
    def __init__(self, bundle):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(zipfile.ZipFile(bundle).read("report.html").decode())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_a_bundle_takes_its_neighbours_its_date_and_a_page_on_which_names_stay_text(cli, tmp_path):
    trace = altered(DEMO, tmp_path / "demo.db", ("UPDATE kernels SET demangled = ?", (MARKUP,)))
    for file in (PLANTED, TRACES / "demo.cu"):
        shutil.copy(file, tmp_path)
    done = cli("bundle", trace, "--no-data", "-o", bundle := tmp_path / "r.zip", "--json")
    assert {*json.loads(done.stdout)["files"]} == {
        *("trace.db", "results/1.db", "patch.ptx", "machine.json", "README.md", "report.html")
    }
    page = Page(bundle)
    assert MARKUP in page.text
    assert not page.tags & {"img", "script", "link", "a"}
    with Trace(DEMO) as original, Trace(bundle) as copy:
        assert copy.meta["created"] == original.meta["created"]
        assert original.meta["created"] in page.text


def test_source_goes_in_on_request_and_is_found_there(tmp_path):
    with Trace(DEMO) as trace:
        write_bundle(trace, [], tmp_path / "r.zip", no_data=True, sources=SourceFiles(DEMO, [TRACES]))
    assert SourceFiles(tmp_path / "r.zip").text("/tmp/src/demo.cu") == (TRACES / "demo.cu").read_text()


def recording(path, output, *arguments):
    with TraceWriter(path, command=["program", *arguments]) as writer:
        writer.put(r.Process(1, 1, None, ["program", *arguments]))
        writer.put(r.Thread(1, 1, 1))
        writer.put(r.Function(1, "driver", "cuLaunchKernel", []))
        writer.add_calls([r.Call(1, None, 0, 1, 1, 0, 1, 0, None, None, b"")])
        writer.put(r.Module(1, 1, 0, None, None, None, {}))
        writer.put(r.Kernel(1, 1, "k", "k", []))
        writer.put(r.Allocation(1, 1, 0, "device", 1 << 40, 16, 1))
        writer.put(r.Step(1, 1, 1, "allocate"))
        writer.add_write(1, 1, 0, hash_pages(bytes(16)), bytes(16))
        writer.add_launch(r.Step(2, 1, 1, "launch"), r.Launch(0, 1, 1, 1, 1, 1, 1, 1, 0, b""))
        writer.add_write(2, 1, 0, hash_pages(output), output)
        writer.close(complete=True)
    return path


def test_two_recordings_make_one_bundle_and_the_arguments_of_both_stay_out(cli, tmp_path):
    first, second = recording(tmp_path / "a.db", b"a" * 16), recording(tmp_path / "b.db", b"b" * 16)
    done = cli("bundle", first, second, "-o", tmp_path / "r.zip")
    assert done.returncode == 0, done.stderr
    assert api.diff(tmp_path / "r.zip").verdicts["different"] == 1
    third = recording(tmp_path / "c.db", b"hunter2-hunter2!", "hunter2-hunter2")
    with (
        open_pair(first, third) as (trace, result),
        Trace(third) as other,
        pytest.raises(ReplayError, match="second"),
    ):
        write_bundle(trace, [result], tmp_path / "s.zip", recordings=[other])
