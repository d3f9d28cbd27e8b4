"""The page table, on a runtime whose memory is the host's."""

import ctypes
import struct

import numpy as np
import pytest

from zluda_trace.translate.devices.gpu.pages import IDLE_LIMIT, PAGE
from zluda_trace.translate.devices.gpu.runtime import Runtime
from zluda_trace.translate.devices.gpu.table import SALTS, SLOTS, PageTable, slot
from zluda_trace.translate.errors import OutOfMemory

BASE = 0x7E00_0000_0000


class HostRuntime(Runtime):
    def __init__(self):
        self.live = {}
        self.room = 1 << 30

    def allocate(self, size):
        if size > self.room:
            raise OutOfMemory("no room")
        array = np.empty(size, np.uint8)
        self.live[array.ctypes.data] = array
        return array.ctypes.data

    def free(self, native):
        del self.live[native]

    def upload(self, native, data):
        ctypes.memmove(native, bytes(data), len(data))

    def download(self, native, size):
        return ctypes.string_at(native, size)


@pytest.fixture
def table():
    return PageTable(HostRuntime())


def as_a_kernel_sees(table, address):
    entry = table.runtime.download(table.native + 8 * slot(address // PAGE, table.salt), 8)
    return (address + struct.unpack("Q", entry)[0]) % 2**64


def test_pages_that_want_one_slot_get_another_salt(table):
    page = BASE // PAGE
    rival = (page - SLOTS + SALTS[0]) * PAGE
    assert slot(rival // PAGE, SALTS[0]) == slot(page, SALTS[0])
    table.hold(BASE, 3 * PAGE)
    table.hold(rival, 100)
    for address in (BASE + 5, BASE + 2 * PAGE + 9, rival + 7):
        assert as_a_kernel_sees(table, address) == next(table.locate(address, 1)).address


def test_a_page_lives_while_any_mapping_touches_it(table):
    table.hold(BASE, PAGE + 512)
    table.hold(BASE + PAGE + 512, 512)
    native = as_a_kernel_sees(table, BASE + PAGE + 512)
    table.drop(BASE, PAGE + 512)
    assert as_a_kernel_sees(table, BASE + PAGE + 512) == native != BASE + PAGE + 512
    table.drop(BASE + PAGE + 512, 512)
    assert as_a_kernel_sees(table, BASE + PAGE + 512) == BASE + PAGE + 512
    assert list(table.runtime.live) == [table.native]


def test_few_idle_pages_are_kept_and_none_splits_a_large_mapping(table):
    for page in range(2 * IDLE_LIMIT):
        table.hold(BASE + page * PAGE, 512)
        table.drop(BASE + page * PAGE, 512)
    assert len(table.runtime.live) == 1 + IDLE_LIMIT
    table.hold(BASE + (IDLE_LIMIT - 1) * PAGE, 4 * PAGE)
    assert len(list(table.locate(BASE + (IDLE_LIMIT - 1) * PAGE, 4 * PAGE))) == 1


def test_running_out_of_memory_leaves_nothing_behind(table):
    table.hold(BASE + PAGE, 512)
    table.runtime.room = 2 * PAGE
    with pytest.raises(OutOfMemory):
        table.hold(BASE, 8 * PAGE)
    assert list(table.chunks) == [BASE // PAGE + 1]
    assert len(table.runtime.live) == 2
