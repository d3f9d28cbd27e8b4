import json
import subprocess
from pathlib import Path

import pytest

from zluda_trace.replay.preflight.check import check
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.writer import TraceWriter

MIXED = Path(__file__).with_name("mixed.ptx")
XORWOW, MTGP32, SEEDED = 101, 141, 102
UNSUPPORTED = ("cuGraphicsMapResources", "cuImportExternalMemory", "cuSignalExternalSemaphoresAsync")


class Recording:
    """A trace of calls alone, written by hand."""

    def __init__(self, writer):
        self.writer, self.functions = writer, {}
        writer.put(r.Process(1, 1, None, ["program"]))
        writer.put(r.Thread(1, 1, 1))
        writer.put(r.Module(1, 1, 0, None, None, writer.add_image("ptx", MIXED.read_bytes()), {}))
        writer.put(
            r.Module(2, 1, 0, None, writer.add_image("cubin", b"?"), None, {"note": "only sm_90 code"})
        )
        self.kernels = {name: n for n, name in enumerate(("good", "rare", "common", "roomy", "closed"), 1)}
        for name, number in self.kernels.items():
            writer.put(r.Kernel(number, 1 + (name == "closed"), name, name, []))

    def call(self, call, parent=None):
        function = call.function
        if function.name not in self.functions:
            self.functions[function.name] = self.writer.next_id(r.Function)
            self.writer.put(
                r.Function(self.functions[function.name], function.library, function.name, function.slots)
            )
        number, blob = self.writer.next_id(r.Call), call.arguments.encode(function.slots)
        row = r.Call(
            number, parent, int(bool(parent)), 1, self.functions[function.name], 0, 1, 0, None, None, blob
        )
        self.writer.add_calls([row])
        return number

    def generator(self, kind):
        create = Call.build("curandCreateGenerator", rng_type=kind)
        create.set("generator", 0x300)
        self.call(create)

    def launch(self, kernel, times=1, shared=0, parent=None):
        for _ in range(times):
            call = self.call(Call.build("cuLaunchKernel", f=0x100), parent)
            step = r.Step(self.writer.next_id(r.Step), call, 1, "launch", captured=False)
            self.writer.add_launch(step, r.Launch(0, self.kernels[kernel], 1, 1, 1, 1, 1, 1, shared, b""))


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    path = tmp_path_factory.mktemp("check") / "trace.db"
    with TraceWriter(path, capture="calls") as writer:
        recording = Recording(writer)
        for name in UNSUPPORTED:
            recording.call(Call.build(name))
        for kernel, times in (("good", 9), ("rare", 1), ("common", 5), ("closed", 2), ("roomy", 1)):
            recording.launch(kernel, times)
        recording.launch("roomy", 3, shared=200000)
        create = Call.build("cublasCreate_v2")
        create.set("handle", 0x200)
        recording.call(create)
        scale = Call.build("cublasSscal_v2", handle=0x200, n=1, alpha=2.0, x=0x1000, incx=1)
        recording.launch("closed", 7, parent=recording.call(scale))
        recording.launch("closed", 4, parent=recording.call(Call.build("cudnnMultiHeadAttnForward")))
        recording.generator(XORWOW)
        recording.call(Call.build("curandSetGeneratorOrdering", generator=0x300, order=SEEDED))
        recording.call(Call.build("curandGenerateSeeds", generator=0x300))
        refused = Call.build("curandGeneratePoissonMethod", generator=0x300)
        recording.launch("good", parent=recording.call(refused))
    return path


def test_every_blocker_is_listed_at_once_and_ranked_by_launches(cli, trace):
    done = cli("check", trace, "--backend", "hip", "--json")
    report = json.loads(done.stdout)
    assert done.returncode == 3
    expected = [
        ("instruction", "twiddle", 6),
        ("call", "cudnnMultiHeadAttnForward", 4),
        ("limit", "227 KiB", 3),
        ("no-ptx", "only sm_90 code", 2),
        ("instruction", "frobnicate", 1),
        *(("call", name, 0) for name in UNSUPPORTED),
    ]
    for blocker, (kind, words, launches) in zip(report["blockers"], expected, strict=True):
        assert (blocker["kind"], blocker["launches"]) == (kind, launches)
        assert words in blocker["what"]
    assert (report["launches"], report["blocked_launches"], report["translated_calls"]) == (26, 15, 1)
    for lacking in ("curandGeneratePoissonMethod", "CURAND_ORDERING_PSEUDO_SEEDED"):
        assert sum(lacking in note for note in report["notes"]) == 1


@pytest.mark.parametrize(
    ("kind", "name", "more", "words"),
    [
        (MTGP32, "Uniform", {"num": 1}, "Mersenne"),
        (XORWOW, "Poisson", {"n": 1, "lambda": 2}, "not published"),
    ],
)
def test_random_numbers_that_a_replay_cannot_judge_are_a_blocker(cli, tmp_path, kind, name, more, words):
    with TraceWriter(path := tmp_path / "trace.db", capture="calls") as writer:
        (recording := Recording(writer)).generator(kind)
        draw = Call.build(f"curandGenerate{name}", generator=0x300, outputPtr=0x1000, **more)
        recording.launch("closed", parent=recording.call(draw))
    (blocker,) = json.loads(cli("check", path, "--backend", "cpu", "--json").stdout)["blockers"]
    assert f"curandGenerate{name}" in blocker["what"] and words in blocker["what"]


def test_limits_are_those_of_the_back_end(trace):
    assert "limit" in {blocker.kind for blocker in check(trace, "cpu").blockers}
    assert check(trace, "cuda").blockers == []


def test_ptx_is_reported_by_line(cli):
    done = cli("check", MIXED, "--backend", "cpu")
    assert done.returncode == 3
    assert "line 16: frobnicate.b32 %r, %r" in done.stdout
    assert "in rare and 1 more" in done.stdout
    assert done.stdout.endswith("2 blockers on cpu. What can run: 2 of 4 kernels.\n")


def test_a_program_is_checked_for_kernels_and_for_imports(nvcc, cli, tmp_path):
    source, binary = tmp_path / "program.cu", tmp_path / "program.o"
    source.write_text(
        "__global__ void put(int *p) { *p = 1; }\n"
        "int main() { cudaGraphicsMapResources(0, 0); put<<<1, 1>>>(0); return cudaDeviceSynchronize(); }\n"
    )
    subprocess.run([nvcc, "-c", "-gencode=arch=compute_80,code=sm_80", source, "-o", binary], check=True)
    kernel, call = check(binary, "cpu").blockers
    assert (kernel.kind, kernel.kernels) == ("no-ptx", ["put(int*)"])
    assert call.what == "cudaGraphicsMapResources is not implemented"
    assert cli("check", binary, "--backend", "cuda").returncode == 0


@pytest.mark.parametrize(
    ("contents", "words"),
    [(b"", "trace"), (b"\x7fELF" + b"\1" * 99, "ELF"), (Path("/bin/sh").read_bytes(), "no device code")],
    ids=["empty", "damaged", "no-cuda"],
)
def test_what_cannot_be_checked_is_an_error(cli, tmp_path, contents, words):
    (path := tmp_path / "file").write_bytes(contents)
    done = cli("check", path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert words in done.stderr
