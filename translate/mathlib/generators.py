"""The pseudo-random generators XORWOW (Marsaglia, 2003), Philox 4x32-10 (Salmon et al., 2011) and MRG32k3a
(L'Ecuyer, 1999).

A generator is many streams of 32-bit words, which take turns to supply an output. Each kind can jump to any
place in a stream, so a generator's state is only how far each stream has got.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from zluda_trace.translate.mathlib.dtypes import F32, F64, DType, Values

Words = NDArray[np.uint32]
Places = NDArray[np.uint64]
_WORD = 0xFFFFFFFF


def float_fractions(words: Values) -> Values:
    """Of 32 bits each."""
    return np.asarray(words.astype(F32) * F32.type(2.0**-32) + F32.type(2.0**-33))


def double_fractions(words: Values) -> Values:
    """Of 53 bits each."""
    return np.asarray(words.astype(F64) * 2.0**-53 + 2.0**-54)


class Generator(ABC):
    streams: ClassVar[int]
    per_turn: ClassVar[int]
    """How many items a stream supplies before it is the next one's turn."""

    def __init__(self, seed: int, offset: int) -> None:
        self.seed, self.offset = seed, offset
        """The offset grows with each call, and a new seed starts from there, as in cuRAND."""
        rounds, self._position = divmod(offset, self.streams * self.per_turn)
        self._used = np.full(self.streams, rounds * self.per_turn, np.uint64)
        self._used[: self._position // self.per_turn] += np.uint64(self.per_turn)

    def take(self, count: int, words: int) -> tuple[Callable[[], Words], int]:
        """Move past `count` items of so many words each.

        Gives a function that works out the words of all turns that they lie in, and the first item's place.
        """
        first, skipped = divmod(self._position, self.per_turn)
        whole, begun = (skipped + count) // self.per_turn, -(-(skipped + count) // self.per_turn)
        streams, each = (first + np.arange(min(begun, self.streams))) % self.streams, self.per_turn * words
        drawn = partial(self._turns, streams, self._used[streams], begun, each)
        self._used[streams] += np.uint64(whole // self.streams * each)
        self._used[streams[: whole % self.streams]] += np.uint64(each)
        self._position = (self._position + count) % (self.streams * self.per_turn)
        self.offset += whole
        return drawn, skipped

    def words_in(self, dtype: DType) -> int:
        """How many words a number of this type takes."""
        return dtype.itemsize // 4

    def bits(self, words: Words) -> Words:
        return words

    def fractions(self, words: Words, dtype: DType) -> Values:
        """In (0, 1]."""
        if dtype == F32:
            return float_fractions(words)
        low, high = words.reshape(-1, 2).astype(np.uint64).T
        return double_fractions(low ^ high << np.uint64(21))

    def _turns(self, streams: NDArray[np.intp], starts: Places, turns: int, each: int) -> Words:
        rounds = -(-turns // self.streams)
        drawn = self.draw(streams, starts, rounds * each).reshape(rounds, each, len(streams))
        return drawn.transpose(0, 2, 1).ravel()[: turns * each]

    @abstractmethod
    def draw(self, streams: NDArray[np.intp], starts: Places, count: int) -> Words:
        """The next `count` words of each of these streams, one stream to a column."""


class Xorwow(Generator):
    """A stream starts 2 ** 67 words after the one before it."""

    streams, per_turn = 4096, 1
    _WEYL_STEP = 362437

    def draw(self, streams: NDArray[np.intp], starts: Places, count: int) -> Words:
        states, weyl = _seeded_streams(self.seed)
        states = states[streams]
        for power in range(int(starts.max(initial=0)).bit_length()):
            chosen = starts >> np.uint64(power) & np.uint64(1) == 1
            states[chosen] = _jump(states[chosen], power)
        rows = np.concatenate([states.T, np.empty((count, len(streams)), np.uint32)])
        for row in range(count):
            rows[row + 5] = _shifted(rows[row], rows[row + 4])
        steps = starts.astype(np.uint32) + np.arange(1, count + 1, dtype=np.uint32)[:, None]
        drawn: Words = rows[5:] + steps * np.uint32(self._WEYL_STEP) + np.uint32(weyl)
        return drawn


def _shifted(oldest: Words, newest: Words) -> Words:
    mixed = oldest ^ oldest >> 2
    return (newest ^ newest << 4 ^ mixed ^ mixed << 1).view(np.uint32)


def _jump(states: Words, power: int) -> Words:
    """Each state of five words, 2 ** power steps on. A step is linear over the bits."""
    octets = np.ascontiguousarray(states).view(np.uint8)
    jumped: Words = np.bitwise_xor.reduce(_jump_table(power)[np.arange(20), octets], axis=1)
    return jumped


@cache
def _jump_table(power: int) -> Words:
    """What each value of each of a state's 20 bytes comes to."""
    bits = np.packbits(np.eye(160, dtype=np.uint8), axis=1, bitorder="little").view(np.uint32)
    if power:
        images = _jump(_jump(bits, power - 1), power - 1)
    else:
        images = np.column_stack([bits[:, 1:], _shifted(bits[:, 0], bits[:, 4])])
    table = np.zeros((20, 1, 5), np.uint32)
    for bit in range(8):
        table = np.concatenate([table, table ^ images[bit::8, None]], axis=1)
    return table


@lru_cache(maxsize=16)
def _seeded_streams(seed: int) -> tuple[Words, int]:
    """Marsaglia's starting state and Weyl count, mixed with the seed as cuRAND does."""
    low, high = (seed & _WORD ^ 0xAAD26B49) * 1099087573, (seed >> 32 ^ 0xF7DCEFDD) * 2591861531
    first = (123456789 + low, 362436069 ^ low, 521288629 + high, 88675123 ^ high, 5783321 + low)
    states = np.array([[word & _WORD for word in first]], np.uint32)
    while len(states) < Xorwow.streams:
        states = np.concatenate([states, _jump(states, 66 + len(states).bit_length())])
    return states, 6615241 + low + high & _WORD


class Philox(Generator):
    """The seed is the key. The stream is the high half of the counter, and each count gives four words."""

    streams, per_turn = 65536, 4

    def draw(self, streams: NDArray[np.intp], starts: Places, count: int) -> Words:
        counts = starts // np.uint64(4) + np.arange(count // 4, dtype=np.uint64)[:, None]
        a, b, c, d = counts & _WORD, counts >> 32, streams.astype(np.uint64), np.zeros_like(counts)
        for turn in range(10):
            keys = self.seed + turn * 0x9E3779B9 & _WORD, (self.seed >> 32) + turn * 0xBB67AE85 & _WORD
            one, other = a * 0xD2511F53, c * 0xCD9E8D57
            a, b, c, d = other >> 32 ^ b ^ keys[0], other & _WORD, one >> 32 ^ d ^ keys[1], one & _WORD
        return np.stack([a, b, c, d], axis=1).astype(np.uint32).reshape(count, len(streams))


class Mrg32k3a(Generator):
    """Two recurrences of three terms. A word is their difference, from 1 to the first modulus.

    A stream starts 2 ** 76 words after the one before it.
    """

    streams, per_turn = 81920, 1

    def words_in(self, dtype: DType) -> int:
        return 1

    def bits(self, words: Words) -> Words:
        return np.asarray(np.minimum(words * 1.000000048662, _WORD), np.uint32)

    def fractions(self, words: Words, dtype: DType) -> Values:
        return (words * 2.3283065498378288e-10).astype(dtype)

    def draw(self, streams: NDArray[np.intp], starts: Places, count: int) -> Words:
        terms = []
        for part in (0, 1):
            states, rows = _mrg_streams(self.seed, part)[streams], np.empty((count, len(streams)), np.int64)
            for power in range(int(starts.max(initial=0)).bit_length()):
                chosen = starts >> np.uint64(power) & np.uint64(1) == 1
                states[chosen] = _mrg_jump(states[chosen], part, power)
            for row in rows:
                states = _mrg_jump(states, part, 0)
                row[...] = states[:, 2]
            terms.append(rows)
        difference = terms[0] - terms[1]
        return np.where(difference > 0, difference, difference + _MODULI[0]).astype(np.uint32)


class LegacyMrg32k3a(Mrg32k3a):
    streams = 4096


_MODULI = (4294967087, 4294944443)
_RECURRENCES = ((-810728, 1403580, 0), (-1370589, 0, 527612))


def _mrg_jump(states: Places, part: int, power: int) -> Places:
    """Each state of one of the two recurrences, 2 ** power steps on."""
    modulus = np.uint64(_MODULI[part])
    jumped: Places = (states[:, :, None] * _mrg_matrix(part, power) % modulus).sum(1) % modulus
    return jumped


@cache
def _mrg_matrix(part: int, power: int) -> Places:
    if power:
        return _mrg_jump(_mrg_matrix(part, power - 1), part, power - 1)
    return np.asarray(np.array([(0, 1, 0), (0, 0, 1), _RECURRENCES[part]]).T % _MODULI[part], np.uint64)


@lru_cache(maxsize=8)
def _mrg_streams(seed: int, part: int) -> Places:
    """L'Ecuyer's starting state, multiplied by the seed's halves as cuRAND does."""
    halves = (seed & _WORD ^ 0x55555555, seed >> 32 ^ 0xAAAAAAAA) if seed else (1, 1)
    states = np.array([[12345 * halves[(part + n) % 2] % _MODULI[part] for n in range(3)]], np.uint64)
    while (missing := Mrg32k3a.streams - len(states)) > 0:
        states = np.concatenate([states, _mrg_jump(states[:missing], part, 75 + len(states).bit_length())])
    return states
