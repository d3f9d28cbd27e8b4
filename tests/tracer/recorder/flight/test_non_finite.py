"""Finding a new NaN or infinity in memory that has no types."""

import ml_dtypes
import numpy as np
import pytest

from zluda_trace.tracer.format.pages import hash_pages
from zluda_trace.tracer.format.records import Allocation
from zluda_trace.tracer.recorder.flight.memory import NON_FINITE, AllocationCopy, PageStore

NVIDIA_NANS = {"float16": 0x7FFF, "bfloat16": 0x7FFF, "float32": 0x7FFFFFFF, "float64": 0xFFF8 << 48}
ADDRESS, COUNT = 1 << 40, 1 << 20


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return PageStore(tmp_path_factory.mktemp("store"), 1 << 30)


def found_in(store, *versions):
    """In the last, by cause: the index."""
    copy = AllocationCopy(Allocation(1, 1, 0, "device", ADDRESS, versions[0].nbytes, 1), store)
    for values in versions:
        data = memoryview(values.tobytes())
        change, found = copy.add_pages(0, hash_pages(data), data, NON_FINITE)
        change.apply()
    store.release(copy.slots)
    return {each.cause: (each.address - ADDRESS) // values.itemsize for each in found}


def activations(dtype, count=COUNT):
    return np.random.default_rng(1).standard_normal(count).astype(getattr(ml_dtypes, dtype, dtype))


@pytest.mark.parametrize("index", [5000, 7001])
@pytest.mark.parametrize("dtype", NVIDIA_NANS)
def test_one_among_many_is_found_once(store, dtype, index):
    values = activations(dtype, 9999)
    values.view(f"u{values.itemsize}")[index] = NVIDIA_NANS[dtype]
    values[index - 3000] = -np.inf
    assert found_in(store, values) == {"nan": index, "infinity": index - 3000}
    changed = values.copy()
    changed[index + 1 : index + 99] = 1
    assert found_in(store, values, changed) == {}


def test_a_scalar_beside_integers_is_found(store):
    before = np.arange(-500, 524, dtype=np.int32)
    after = before.copy()
    after[128] = NVIDIA_NANS["float32"]
    assert found_in(store, before, after) == {"nan": 128}


RANDOM = np.random.default_rng(2)
INNOCENT = {
    **{dtype: lambda dtype=dtype: activations(dtype) for dtype in NVIDIA_NANS},
    "sparse": lambda: np.maximum(activations("float32") - 1.5, 0),
    "whole floats": lambda: np.arange(COUNT, dtype=np.float32),
    "whole doubles": lambda: np.arange(COUNT, dtype=np.float64) + 2**30,
    "a constant": lambda: np.full(COUNT, 32767, np.float32),
    "indices": lambda: np.arange(-100, COUNT, dtype=np.int32),
    "tokens": lambda: RANDOM.integers(0, 50257, COUNT),
    "sentinels": lambda: np.where(RANDOM.random(COUNT) < 0.5, 2**31 - 1, np.arange(COUNT)).astype(np.int32),
    "random bits": lambda: RANDOM.integers(0, 256, 4 * COUNT, np.uint8),
    "pointers": lambda: 0x7FFF_0000_0000 + 512 * np.arange(COUNT),
}


@pytest.mark.parametrize("name", INNOCENT)
def test_other_data_has_none(store, name):
    assert found_in(store, INNOCENT[name]()) == {}
