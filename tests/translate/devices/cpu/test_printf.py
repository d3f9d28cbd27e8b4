"""Against the C library's own `snprintf`, which is what CUDA's driver formats with."""

import ctypes
import itertools
import struct

import pytest

from zluda_trace.translate.printf import format_printf

REALS = [0.0, -0.0, 1.5, 1234567.891, -2.5e-7, 1e300, float("inf"), float("nan")]
KINDS = {
    **dict.fromkeys(["d", "u", "x", "X", "o", "hd", "hhu"], ("<i", ctypes.c_int, [0, 7, -300, 1 << 30])),
    **dict.fromkeys(["lld", "lx", "zu"], ("<q", ctypes.c_int64, [0, -1, 1 << 40])),
    **dict.fromkeys("fFeEgGaA", ("<d", ctypes.c_double, REALS)),
}


def formatted(template, arguments):
    return format_printf(template, lambda at, size: arguments[at : at + size], {8: b"eight"}.get)


@pytest.mark.parametrize("kind", KINDS)
def test_numbers(kind):
    code, wrap, values = KINDS[kind]
    buffer = ctypes.create_string_buffer(1024)
    for flags, width, precision in itertools.product(["", "-", "+0", " ", "#"], ["", "12"], ["", ".0", ".3"]):
        template = f"<%{flags}{width}{precision}{kind}>".encode()
        for value in values:
            ctypes.CDLL(None).snprintf(buffer, 1024, template, wrap(value))
            assert formatted(template, struct.pack(code, value)) == (buffer.value, 1), (template, value)


def test_arguments_are_aligned_to_their_size():
    arguments = struct.pack("@iQiQQQ", 65, 8, 7, 8, 0, 0xABC)
    assert formatted(b"%c %.2s %*s %s %p 100%% %y", arguments) == (b"A ei   eight (null) 0xabc 100% %y", 6)
