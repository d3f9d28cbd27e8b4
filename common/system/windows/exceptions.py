"""The exceptions that end a process, whose codes become its exit status. It can be imported on any system."""

_FIRST, _LAST = 0x8000_0000, 0xEFFF_FFFF
"""Above them lie the small negative numbers that programs exit with."""
_NAMES = {
    0x8000_0003: "STATUS_BREAKPOINT",
    0xC000_0005: "STATUS_ACCESS_VIOLATION",
    0xC000_001D: "STATUS_ILLEGAL_INSTRUCTION",
    0xC000_00FD: "STATUS_STACK_OVERFLOW",
    0xC000_0135: "STATUS_DLL_NOT_FOUND",
    0xC000_0139: "STATUS_ENTRYPOINT_NOT_FOUND",
    0xC000_013A: "STATUS_CONTROL_C_EXIT",
    0xC000_0374: "STATUS_HEAP_CORRUPTION",
    0xC000_0409: "STATUS_STACK_BUFFER_OVERRUN",
}


def exception_name(status: int) -> str | None:
    return _NAMES.get(status, f"exception {status:#x}") if _FIRST <= status <= _LAST else None
