"""The exceptions that end a process, whose codes become its exit status. It can be imported on any system."""

_FIRST, _LAST = 0x8000_0000, 0xEFFF_FFFF
"""Above them lie the small negative numbers that programs exit with."""
_NAMES = {
    0xC000_0005: "access violation",
    0xC000_001D: "illegal instruction",
    0xC000_00FD: "stack overflow",
    0xC000_0135: "missing DLL",
    0xC000_0139: "missing function in a DLL",
    0xC000_013A: "Ctrl-C",
    0xC000_0374: "heap corruption",
    0xC000_0409: "aborted",
}


def exception_name(status: int) -> str | None:
    return _NAMES.get(status, f"exception {status:#x}") if _FIRST <= status <= _LAST else None
