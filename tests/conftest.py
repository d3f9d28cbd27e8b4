"""Fixtures for every test: the installed command, nvcc, and the markers that need a device."""

import functools
import os
import subprocess
import sys

import pytest

from tests.toolkit import find_nvcc

# Each of hundreds of processes would start threads that spin, while the other cores run tests too.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

DEVICE_MARKERS = ("cuda", "hip", "intel")
_PROBE = "import sys, zluda_trace.translate.devices as d; d.open_device(d.DeviceChoice(sys.argv[1]))"


@functools.cache
def _why_missing(backend):
    probe = subprocess.run([sys.executable, "-c", _PROBE, backend], capture_output=True, text=True)
    if probe.returncode == 0:
        return None
    _, unavailable, reason = probe.stderr.rpartition("DeviceUnavailable: ")
    assert unavailable, probe.stderr
    return reason.strip()


def pytest_runtest_setup(item):
    for backend in DEVICE_MARKERS:
        if item.get_closest_marker(backend) and (reason := _why_missing(backend)):
            pytest.skip(reason)


@pytest.fixture(scope="session")
def nvcc():
    return find_nvcc()


@pytest.fixture(scope="session")
def cli():
    """Runs zluda-trace as a user does, and gives the finished process."""

    def run(*arguments, env=None, timeout=300, **options):
        return subprocess.run(
            [sys.executable, "-m", "zluda_trace.tui.cli", *map(str, arguments)],
            capture_output=True,
            text=True,
            timeout=timeout,
            env={**os.environ, **(env or {})},
            **options,
        )

    return run
