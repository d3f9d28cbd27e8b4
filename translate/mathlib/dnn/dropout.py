"""Dropout. The random numbers are our own, since cuDNN's follow from the size of the card."""

from dataclasses import dataclass

import numpy as np

from zluda_trace.translate.mathlib.dnn.bounded import Bounded, store, where
from zluda_trace.translate.mathlib.dtypes import U8, U64, Values
from zluda_trace.translate.mathlib.operands import Array
from zluda_trace.translate.mathlib.workspace import Workspace


def key_at(address: int) -> Array:
    """A generator's whole state: its seed, and how many calls have used it."""
    return Array(address, U64, (2,), (1,))


def mask_at(address: int, count: int) -> Array:
    """A bit for each element, set if it is kept."""
    return Array(address, U8, (-(-count // 8),), (1,))


def next_key(space: Workspace, state: Array) -> Values:
    key = space.raw(state).copy()
    space.store_exact(state, key + np.array([0, 1], U64))
    return key


@dataclass(frozen=True)
class Dropout:
    chance: float

    @property
    def is_random(self) -> bool:
        return 0 < self.chance < 1

    def draw(self, key: Values | None, shape: tuple[int, ...], stream: int = 0) -> Values:
        """Which elements are kept. The key is needed only if that `is_random`."""
        if not self.is_random:
            return np.full(shape, not self.chance)
        bits = np.random.Philox(counter=[0, 0, 0, stream], key=key).random_raw(shape)
        return np.asarray(bits >> np.uint64(32) >= self.chance * 2**32)

    def apply(self, x: Bounded, kept: Values) -> Bounded:
        return where(kept, x * (1 / (1 - self.chance) if self.chance < 1 else 0), 0)

    def forward(self, space: Workspace, state: Array, x: Array, y: Array, mask: Array) -> None:
        kept = self.draw(next_key(space, state) if self.is_random else None, x.shape)
        store(y, self.apply(Bounded.load(space, x), kept))
        space.store_exact(mask, np.packbits(kept, bitorder="little"))

    def backward(self, space: Workspace, dy: Array, dx: Array, mask: Array) -> None:
        kept = np.unpackbits(space.raw(mask), count=dy.size, bitorder="little").reshape(dy.shape)
        store(dx, self.apply(Bounded.load(space, dy), kept))
