import json

from zluda_trace.common.system.linux.host import graphics_cards
from zluda_trace.replay.preflight import machine


def test_the_cpu_is_tried_and_a_missing_back_end_gets_advice(cli, tmp_path):
    done = cli("doctor", "--json", env={"ROCM_PATH": str(tmp_path)})
    devices = {finding["name"]: finding for finding in json.loads(done.stdout)["devices"]}
    assert done.returncode == 0
    assert devices["cpu:0"]["state"] == "ok"
    assert devices["cpu:0"]["text"].endswith("kernel right, GEMM right on numpy")
    assert devices["hip"]["state"] == "absent"
    assert "ROCM_PATH" in devices["hip"]["advice"]


def test_a_named_back_end_that_is_missing_is_an_error(cli, tmp_path):
    done = cli("doctor", "--backend", "cuda", "--driver", tmp_path / "libcuda.so")
    assert done.returncode == 2
    assert str(tmp_path / "libcuda.so") in done.stderr


def test_gpus_are_found_among_the_pci_devices(tmp_path):
    for slot, vendor, kind in (
        ("01", "0x10de", "0x030200"),
        ("02", "0x8086", "0x020000"),
        ("03", "0x1002", "0x120000"),
    ):
        (tmp_path / slot).mkdir()
        for name, text in (("vendor", vendor), ("class", kind), ("device", "0x2330")):
            (tmp_path / slot / name).write_text(text + "\n")
    (tmp_path / "nvidia/module").mkdir(parents=True)
    (tmp_path / "nvidia/module/version").write_text("580.1\n")
    (tmp_path / "01/driver").symlink_to(tmp_path / "nvidia")
    nvidia, amd = machine.gpus(graphics_cards(tmp_path))
    assert (nvidia.state, nvidia.text) == ("ok", "device 0x2330 at 01, kernel driver nvidia 580.1")
    assert (amd.name, amd.state, amd.advice) == ("AMD GPU", "absent", "install AMD's driver")


def test_the_libraries_beside_a_driver_are_listed_with_their_versions(tmp_path):
    (tmp_path / "libcublas.so.12.4.5").touch()
    (tmp_path / "libcublas.so.12").symlink_to("libcublas.so.12.4.5")
    found = {finding.name: finding for finding in machine.libraries(tmp_path / "libcuda.so")}
    assert found["libcublas"].text == f"12.4.5 at {tmp_path}/libcublas.so.12"
    assert found["libcufft"].state == "absent"
    assert machine.libraries(tmp_path) == list(found.values())


def test_a_frida_that_cannot_record_is_named(cli, tmp_path):
    (tmp_path / "frida.py").write_text(
        "__version__ = '17.2.0'\ndef get_local_device(): pass\ndef attach(target, realm=None): pass\n"
    )
    done = cli("doctor", "--backend", "cpu", "--json", env={"PYTHONPATH": str(tmp_path)})
    tools = {finding["name"]: finding for finding in json.loads(done.stdout)["tools"]}
    assert (done.returncode, tools["frida"]["state"], tools["record"]["state"]) == (1, "broken", "broken")
    assert "Frida 17.2.0 is too old" in tools["record"]["text"]
