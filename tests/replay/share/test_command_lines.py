"""No argument's value leaves the machine unless it is asked for."""

import json
import zipfile
from pathlib import Path

import pytest
import zstandard

from tests.replay.recorded import GALLERY, altered, step_of
from tests.replay.share.test_sharing import everything_in
from zluda_trace.replay import api
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

INDIRECT = Path(__file__).with_name("indirect.cu")
SECRETS = "hf_Zq81LmTTaa", "pw9x", "s3cr3tOfAChild", "customer-plans"


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """A trace with the values in every place that holds text, and a result of it."""
    folder = tmp_path_factory.mktemp("private")
    token, password, childs, name = SECRETS
    command = [
        "./app",
        f"--token={token}",
        f"-p{password}",
        f"/data/{name}/k.cu",
        "1024",
        "bfloat16",
        "\udcff\udcfe-not-utf8",
    ]
    with Trace(GALLERY) as trace:
        module = trace.find(r.Module)[0]
        text = (trace.ptx(module) + f'.file 9 "/data/{name}/k.cu"\n').encode()
        machine = trace.meta["machine"] | {"environment": {"XLA_PYTHON_CLIENT_KEY": token}}
    meta = {"command": command, "notes": [f"it logged in with {password}"], "machine": machine}
    trace = altered(
        GALLERY,
        folder / "t.db",
        *(("INSERT OR REPLACE INTO meta VALUES (?, ?)", [key, json.dumps(v)]) for key, v in meta.items()),
        ("UPDATE processes SET command = ?", [json.dumps(command)]),
        ("INSERT INTO processes VALUES (2, 77, 1, ?)", [json.dumps([f"worker --key {childs}"])]),
        ("INSERT INTO ranges VALUES (900, NULL, ?)", [f"login {token}"]),
        ("UPDATE modules SET detail = ?", [json.dumps({"origin": f"/data/{name}/k.cu"})]),
        ("UPDATE steps SET printed = ? WHERE kind = 'launch'", [f"key {token}\n".encode()]),
        (
            "UPDATE images SET data = ?, size = ? WHERE id = ?",
            [zstandard.compress(text), len(text), module.ptx],
        ),
    )
    return trace, api.replay(trace, "cpu", output=folder / f"{token}.db").result


def secrets_in(data):
    return [secret for secret in SECRETS if secret.encode() in data]


@pytest.mark.parametrize("flags", [[], ["--no-data"]])
def test_a_bundle_holds_no_arguments_value(cli, private, tmp_path, flags):
    done = cli("bundle", *private, "-o", bundle := tmp_path / "report.zip", *flags)
    assert done.returncode == 0, done.stderr
    assert secrets_in(everything_in(bundle)) == []
    with Trace(bundle) as trace:
        assert [process.command for process in trace.scan(r.Process)] == [["./app"], ["worker"]]
    shown = [line.split() for line in done.stdout.splitlines()]
    for member in zipfile.ZipFile(bundle).infolist():
        assert [f"{member.file_size:,}", member.filename] in shown
    assert "none of their command-line arguments" in done.stdout


@pytest.mark.parametrize("form", ["trace", "cuda", "ptx"])
def test_an_excerpt_holds_no_arguments_value(cli, private, tmp_path, form):
    call = step_of(GALLERY, "mix").call
    done = cli("extract", private[0], "--call", call, "--format", form, "-o", out := tmp_path / "out")
    assert done.returncode == 0, done.stderr
    data = out.read_bytes()
    if form == "trace":
        with Trace(out) as trace:
            data += b"".join(trace.image(image.id) for image in trace.find(r.Image))
    assert (secrets_in(data), b".entry mix" in data) == ([], True)


def test_arguments_are_kept_when_asked_for(cli, private, tmp_path):
    done = cli("bundle", private[0], "-o", tmp_path / "report.zip", "--keep-arguments")
    assert secrets_in(everything_in(tmp_path / "report.zip")) == [*SECRETS]
    assert "The whole command line" in done.stdout


def test_a_value_that_the_program_uploaded_stops_the_bundle(cli, record_on_cpu, tmp_path):
    trace = record_on_cpu(INDIRECT, "uploaded", "-v", "--key", SECRETS[0])
    done = cli("bundle", trace, cwd=tmp_path)
    assert (done.returncode, "--keep-arguments" in done.stderr, list(tmp_path.iterdir())) == (2, True, [])
    assert cli("bundle", trace, "--no-data", cwd=tmp_path).returncode == 0
    assert secrets_in(everything_in(tmp_path / "report.zip")) == []
