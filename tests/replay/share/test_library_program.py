"""A library call as a stand-alone program, against what NVIDIA's cuBLASLt gave when it was recorded."""

import subprocess

from tests.replay.recorded import TRACES
from zluda_trace.replay import api

GPT = TRACES / "gpt.db"


def test_a_product_with_its_descriptors_passes_and_fails_if_its_scale_is_wrong(cli, tmp_path):
    with api.open(GPT) as trace:
        call = [each for each in trace.operations() if each.name == "cublasLtMatmul"][-1]
    source = tmp_path / "one.cu"
    assert api.extract(GPT, call, source, "cuda", backend="cpu").confirmed
    one = '/* alpha */ host("0000803f'
    assert source.read_text().count(one) == 1
    scaled = '/* alpha */ host(getenv("WRONG") ? "0000883f" : "0000803f'
    source.write_text(source.read_text().replace(one, scaled))
    subprocess.run(["c++", "-x", "c++", source, "-o", tmp_path / "one", "-ldl"], check=True)
    done = cli("run", "--backend", "cpu", "--", "sh", "-c", "./one; WRONG=1 ./one", cwd=tmp_path)
    verdicts = [line.partition(":")[0] for line in done.stdout.splitlines() if "recording" in line]
    assert (verdicts, done.returncode) == (["PASSED", "FAILED"], 1), done.stderr


def test_a_result_on_the_host_is_compared(cli, tmp_path):
    with api.open(GPT) as trace:
        calls = {each.name: each for each in trace.operations()}
    for name in ("cublasSasum_v2", "cublasIsamax_v2"):
        api.extract(GPT, calls[name], source := tmp_path / f"{name}.cu", "cuda", backend="cpu")
        source.write_text(source.read_text().replace("/* n */ ", '/* n */ getenv("WRONG") ? 1 : '))
        subprocess.run(["c++", "-x", "c++", source, "-o", tmp_path / name, "-ldl"], check=True)
    script = "for each in ./*_v2; do $each; WRONG=1 $each; done"
    done = cli("run", "--backend", "cpu", "--", "sh", "-c", script, cwd=tmp_path)
    verdicts = [line.partition(":")[0] for line in done.stdout.splitlines() if "recording" in line]
    assert verdicts == ["PASSED", "FAILED"] * 2, done.stdout + done.stderr
