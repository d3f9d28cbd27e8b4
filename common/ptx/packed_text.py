"""A module's text, kept compressed. A framework's modules come to gigabytes, and few of their kernels run."""

import zstandard

_PIECE = 1 << 18
"""Characters that are compressed together."""


class PackedText:
    def __init__(self, text: str) -> None:
        compress = zstandard.ZstdCompressor(level=1).compress
        pieces = (text[at : at + _PIECE].encode(errors="surrogatepass") for at in range(0, len(text), _PIECE))
        # The copy gives back the room that the compressor set aside for the worst case.
        self._pieces = [bytes(memoryview(compress(piece))) for piece in pieces]

    def part(self, start: int, end: int) -> str:
        return _unpacked(self._pieces[start // _PIECE : end // _PIECE + 1])[start % _PIECE :][: end - start]

    def __str__(self) -> str:
        return _unpacked(self._pieces)


def _unpacked(pieces: list[bytes]) -> str:
    return "".join(zstandard.decompress(piece).decode(errors="surrogatepass") for piece in pieces)
