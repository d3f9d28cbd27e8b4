"""The process of `demangle.py`: it answers each line with its demangled name. It imports nothing of ours."""

import faulthandler
import sys

from pycxxfilt import itanium_demangle

_MOST_CHARACTERS = 1 << 20
_MOST_SECONDS = 0.25


def demangled(name: str) -> str:
    try:
        found = itanium_demangle(name)
    except ValueError:
        return name
    return found if found and len(found) <= _MOST_CHARACTERS else name


def main() -> None:
    for line in sys.stdin.buffer:
        faulthandler.dump_traceback_later(_MOST_SECONDS, exit=True)
        answer = demangled(line.decode().rstrip("\n"))
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.buffer.write(f"{answer}\n".encode())
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
