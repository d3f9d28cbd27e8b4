"""An old file is replaced only by a whole trace, nothing is left behind, and a failure names its cause."""

import os
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.tracer.recorder.test_processes import RECORD
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.recorder.probe import recording_problem


@pytest.fixture
def old(client, tmp_path_factory, monkeypatch):
    """trace.db, alone in the current folder. Afterwards it must be, and the temporary folder empty."""
    scratch = tmp_path_factory.mktemp("scratch")
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(scratch))
    Path("trace.db").write_text("precious")
    yield Path("trace.db")
    assert ([path.name for path in Path().iterdir()], list(scratch.iterdir())) == (["trace.db"], [])


def test_force_replaces_the_old_trace(cli, client, old):
    assert cli("record", "--force", client, "init").returncode == 0
    with Trace(old) as trace:
        assert (trace.complete, trace.call_count) == (True, 1)


def test_a_program_is_not_replaced_by_its_trace(cli, client, old):
    shutil.copy(client, old)
    done = cli("record", "--force", "./trace.db", "say=ran")
    assert (done.returncode, done.stdout, old.read_bytes()) == (125, "", Path(client).read_bytes())
    assert "is an input" in done.stderr


@pytest.mark.parametrize("word", ["trace.db", "--data=trace.db"])
def test_nor_is_a_file_that_it_is_given(cli, old, word):
    assert (cli("record", "--force", "true", word).returncode, old.read_text()) == (125, "precious")


def test_a_program_that_cannot_start_replaces_nothing(cli, old, tmp_path_factory):
    folder = tmp_path_factory.mktemp("broken")
    (folder / "script").write_text("#!/no/such/interpreter\n")
    (folder / "script").chmod(0o755)
    (folder / "main.c").write_text("int main(void) { return 0; }")
    subprocess.run(["cc", "-shared", "main.c", "-o", "libgone.so"], cwd=folder, check=True)
    subprocess.run(["cc", "main.c", "-L.", "-Wl,--no-as-needed", "-lgone"], cwd=folder, check=True)
    for program in ("script", "a.out"):
        assert (cli("record", "--force", folder / program).returncode, old.read_text()) == (125, "precious")


def test_a_full_disk_keeps_the_old_trace(cli, client, old):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (70 << 20, 70 << 20))  # the ring counts as a file too

    done = cli("record", "--force", client, f"alloc={4 << 20}", "add=60", preexec_fn=small_disk)
    assert (done.returncode, old.read_text()) == (125, "precious")
    assert "trace.db" in done.stderr.splitlines()[-1]
    assert ".partial" not in done.stderr.splitlines()[-1]


def test_sigterm_leaves_a_whole_trace(client, old):
    command = [*RECORD, "--force", client, "init", "say=ready", "sleep=60000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        assert old.read_text() == "precious"
        run.terminate()
    with Trace(old) as trace:
        assert (run.returncode, trace.complete) == (128 + signal.SIGTERM, True)


_FRIDA = """
__version__ = "17.2.0"
class PermissionDeniedError(Exception): pass
def get_local_device(): pass
"""


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (_FRIDA + "def attach(target, realm=None, persist_timeout=None): pass", "Frida 17.2.0 is too old"),
        (_FRIDA + "def attach(*_, **__): raise RuntimeError('no room')", "Frida 17.2.0 cannot attach"),
        ("raise ImportError('GLIBC_2.99 not found')", "Frida cannot be loaded: GLIBC_2.99 not found"),
    ],
    ids=["old", "failing", "broken"],
)
def test_fridas_failure_is_named_and_ptrace_is_not(
    cli, client, old, tmp_path_factory, monkeypatch, source, cause
):
    folder = tmp_path_factory.mktemp("frida")
    (folder / "frida.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    monkeypatch.syspath_prepend(folder)
    done = cli("record", "--force", client, "init", "say=ran")
    assert (done.returncode, done.stdout, old.read_text()) == (125, "", "precious")
    assert cause in done.stderr
    assert "ptrace" not in done.stderr
    assert cause in recording_problem()


def test_the_probe_finds_no_problem_here():
    assert recording_problem() is None
