import pytest

from zluda_trace.translate.devices import DeviceChoice, open_device


@pytest.fixture(scope="session")
def cpu():
    device = open_device(DeviceChoice("cpu"))
    yield device
    device.close()


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    """On `cuda` NVIDIA's own compiler takes the PTX, so the hardware vouches for what a test expects."""
    return request.getfixturevalue("cpu") if request.param == "cpu" else open_device(DeviceChoice("cuda"))
