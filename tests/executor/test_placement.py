"""A device's own pointers are addresses of the worker, which the program may happen to use too."""

import itertools
from types import SimpleNamespace

import pytest

from zluda_trace.executor.interface import AddressTaken, Unsupported
from zluda_trace.executor.model import placement
from zluda_trace.executor.model.addresses import BLOCK, Addresses

START, LARGE = 1 << 40, 128 << 20


class Device:
    """As a runtime does, it hands out the first addresses that are free."""

    info = SimpleNamespace(memory_bytes=1 << 30)

    def __init__(self):
        self.held, self.fenced = set(), set()

    def allocate(self, size):
        address = next(at for at in itertools.count(START, 1 << 30) if at not in self.held | self.fenced)
        self.held.add(address)
        return address

    def unmap(self, address):
        self.held.remove(address)


class Program:
    def __init__(self, used):
        self.used, self.claimed, self.spacers = used, [], 0

    def claim(self, address, size):
        self.claimed += [range(address, address + size)] * (address not in self.used)
        return address not in self.used

    def reserve(self, size, alignment):
        self.spacers += 1

    def share(self, size, address, alignment, same_address):
        if self.spacers < 2:
            raise AddressTaken
        return 4096, memoryview(b"")


@pytest.fixture
def placed(monkeypatch):
    device, program = Device(), Program(used={START, START + (1 << 30)})
    monkeypatch.setattr(placement, "reserve_addresses", lambda size, near=0: device.fenced.add(near))
    return placement.DevicePlacement(device, program, Addresses(program.reserve)), device, program


@pytest.mark.parametrize(("size", "held"), [(512, 3), (BLOCK, 3), (LARGE, 1)])
def test_no_allocation_lies_where_the_program_has_memory(placed, size, held):
    addresses, device, program = placed
    address = addresses.allocate("device", size, "")
    assert address == START + (2 << 30)
    assert any(address in claim and address + size - 1 in claim for claim in program.claimed)
    assert addresses.is_device_address(address) and not addresses.is_device_address(START)
    assert len(device.held) == held


def test_what_is_freed_in_stream_order_is_kept_for_the_next_allocation(placed):
    addresses, device, _ = placed
    addresses.free("pool", address := addresses.allocate("pool", LARGE, ""), LARGE)
    assert device.held == {address}
    assert addresses.allocate("device", LARGE, "") == address
    addresses.free("device", address, LARGE)
    assert not device.held


def test_new_shared_memory_moves_on_and_the_programs_own_is_refused(placed):
    addresses, _, _ = placed
    with pytest.raises(Unsupported, match="--exact"):
        addresses.share(4096, 8192, 0)
    assert addresses.share(4096, None, 0)[0] == 4096
