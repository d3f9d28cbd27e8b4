import pytest

from zluda_trace.translate.devices import DeviceChoice, open_device
from zluda_trace.translate.devices.cpu.device import TIER_VARIABLE

TIERS = ("quick", "optimised")


def open_cpu(tier):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(TIER_VARIABLE, tier)
        return open_device(DeviceChoice("cpu"))


@pytest.fixture(scope="session", params=TIERS)
def cpu(request):
    """Only optimised code checks and makes accesses itself."""
    return open_cpu(request.param)


@pytest.fixture(scope="session", params=[*TIERS, pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    """On `cuda` NVIDIA's own compiler takes the PTX, so the hardware vouches for what a test expects."""
    return open_cpu(request.param) if request.param in TIERS else open_device(DeviceChoice("cuda"))
