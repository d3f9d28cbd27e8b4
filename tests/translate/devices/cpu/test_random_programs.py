import os

import numpy as np
import pytest

from tests.translate.devices.cpu.harness import Loaded
from tests.translate.devices.cpu.random_programs import TABLE_WORDS, Program

SEEDS = range(*map(int, os.environ.get("RANDOM_PROGRAMS", "0:40").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_warp_computes_what_its_threads_would_alone(cpu, seed):
    program = Program(seed)
    table = np.random.default_rng(seed).integers(0, 1 << 32, TABLE_WORDS, np.uint32)
    loaded = Loaded(cpu, program.text())
    for n, schedule in ((3, 0), (0xFFFFFFF0, 1), (0x7FFFFFF8, 2)):
        out = np.zeros(2 * np.prod(program.block), np.uint32)
        loaded("k", 2, program.block, out, table, n, schedule=schedule)
        assert out.tolist() == program.expected(2, table.tolist(), n)
