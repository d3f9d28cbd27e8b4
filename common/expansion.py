"""How far compressed data may expand, so that a small file cannot cost much memory, disk or time.

In PyTorch, llama.cpp and NVIDIA's libraries, PTX and cubins are at most 42 MB and pack at most 40 to 1.
Traces zip about 15 to 1 at best, and a log that repeats one line about 300 to 1.
"""

from typing import NamedTuple


class Limit(NamedTuple):
    floor: int
    """This many bytes pass, however well they are packed."""
    ratio: int
    ceiling: int

    def refusal(self, size: int, packed: int) -> str | None:
        """Why `packed` bytes may not become `size`, worded to follow the name of what is packed."""
        if size > self.ceiling:
            return f"unpacks to more than {self.ceiling >> 30} GiB, which is the limit"
        if size > max(self.floor, self.ratio * packed):
            return (
                f"unpacks to more than {self.floor >> 20} MiB and more than {self.ratio} times its size, "
                "which is the limit"
            )
        return None


PTX = Limit(16 << 20, 100, 1 << 30)
MACHINE_CODE = Limit(256 << 20, 100, 1 << 30)
"""A cubin holds its initialised variables whole, and they may be nearly all zeros."""
ALL_PTX = Limit(64 << 20, 100, 64 << 30)
"""Of one trace or one file."""
TRACE = Limit(64 << 20, 200, 16 << 30)
LOG = Limit(64 << 20, 500, 16 << 30)


_STATEMENTS_FLOOR, _STATEMENTS_A_BYTE = 200_000, 2
"""A parsed statement costs a hundred times its text. llama.cpp has at most one in 4 packed bytes."""


def statements_refusal(ptx: bytes, packed: int) -> str | None:
    """As `Limit.refusal`, for PTX that is within its limit of size."""
    if ptx.count(b";") > max(_STATEMENTS_FLOOR, _STATEMENTS_A_BYTE * packed):
        return (
            f"unpacks to more than {_STATEMENTS_FLOOR:,} statements and more than {_STATEMENTS_A_BYTE} "
            "for each of its bytes, which is the limit"
        )
    return None


def image_limit(kind: str) -> Limit:
    return PTX if kind == "ptx" else MACHINE_CODE
