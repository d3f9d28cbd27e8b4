"""Under `run`, programs get the answers that they got on an H100, and hear of what we cannot do."""

from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("programs")


@pytest.mark.parametrize("name", [path.stem for path in sorted(PROGRAMS.glob("*.txt"))])
def test_answers_are_the_h100s(cli, build, name):
    done = cli("run", "--backend", "cpu", "--", build(name))
    assert done.stdout.splitlines() == (PROGRAMS / f"{name}.txt").read_text().splitlines(), done.stderr
    assert done.returncode == 0


def statuses(done):
    return [int(line.rpartition(" ")[2]) for line in done.stdout.splitlines()]


def test_a_launch_that_is_set_up_call_by_call_has_its_parameters_and_its_shape(cli, build):
    lines = cli("run", "--backend", "cpu", "--", build("legacy"), "launches").stdout.splitlines()
    seen = [[int(word, 16) for word in line.split()[1:]] for line in lines if ": " in line]
    asked = [(77, 1, 1), (1, 5, 6), (2, 5, 6), (3, 5, 6), (3, 7, 1)]
    assert seen == [[value, 0x3FC00000, x, y, 4, 3, 2, 2] for value, x, y in asked]
    assert [line[-1] for line in lines if " -> " in line] == [*8 * "0", "1", "1"]


def test_what_we_lack_is_named_once_and_the_rest_runs(cli, build):
    program = build("refusals")
    program.write_bytes(program.read_bytes().replace(b"pmevent 7", b"frobnic 7"))
    done = cli("run", "--backend", "cpu", "--", program, "unsupported")
    assert statuses(done) == [801, 801, 801, 218, 218, 0, 7]
    call, kernel = done.stderr.splitlines()
    assert "cudaImportExternalMemory" in call
    assert "strange cannot run" in kernel and "frobnic" in kernel


@pytest.mark.parametrize(
    ("scene", "status", "words"),
    [("wild", 700, "wild faulted"), ("doubting", 710, "thread: [3,0,0] Assertion `threadIdx.x < n` failed.")],
)
def test_a_fault_is_described_and_fails_the_next_wait(cli, build, scene, status, words):
    done = cli("run", "--backend", "cpu", "--", build("refusals"), scene)
    assert statuses(done) == [status, 0]
    assert words in done.stderr


def test_a_kernel_with_no_ptx_is_named_with_the_reason(cli, build):
    done = cli("run", "--backend", "cpu", "--", build("arrays", "sm_90"))
    assert "sample(unsigned long long, float*) cannot run: the fatbin has no PTX" in done.stderr
