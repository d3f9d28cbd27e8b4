"""A vendor's C library, called through ctypes.

Functions are found when they are first called, so a library needs only those that the work at hand uses.
A prototype is a string with one letter for each argument; every function returns a status, 0 for success.
"""

import ctypes
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from zluda_trace.common.system.libraries import open_library
from zluda_trace.translate.device import Bytes
from zluda_trace.translate.errors import DeviceError, OutOfMemory

ARGUMENT_TYPES: dict[str, Any] = {
    "i": ctypes.c_int,
    "u": ctypes.c_uint,
    "q": ctypes.c_uint64,
    "p": ctypes.c_void_p,
}


class Library:
    prototypes: ClassVar[Mapping[str, str]] = {}
    out_of_memory: ClassVar[int] = 2

    def __init__(self, path: Path | str | ctypes.CDLL) -> None:
        """Raises `OSError` if the library does not load."""
        self.library = path if isinstance(path, ctypes.CDLL) else open_library(path)
        self._functions: dict[str, Callable[..., int]] = {}

    def has(self, name: str) -> bool:
        return name in self._functions or hasattr(self.library, name)

    def status(self, name: str, *arguments: object) -> int:
        """Call `name` and return its status."""
        function = self._functions.get(name) or self._bind(name)
        return function(*arguments)

    def call(self, name: str, *arguments: object) -> None:
        """Call `name`. Raises `DeviceError` if it fails."""
        self.check(name, self.status(name, *arguments))

    def get(self, name: str, *arguments: object, kind: Any = ctypes.c_uint64) -> int:
        """Call a function that returns a number or a handle through its first argument."""
        result = kind()
        self.call(name, ctypes.byref(result), *arguments)
        return int(result.value)

    def address(self, name: str) -> int:
        """Raises `DeviceError` if there is no such function."""
        return function_address(self._find(name))

    def check(self, name: str, status: int) -> None:
        if status:
            error = OutOfMemory if status == self.out_of_memory else DeviceError
            raise error(f"{name} returned {self.describe(status)}", name, status)

    def describe(self, status: int) -> str:
        return f"status {status}"

    def _find(self, name: str) -> Any:
        try:
            return self.library[name]
        except AttributeError:
            raise DeviceError(f"{self.library._name} has no function {name}", name) from None

    def _bind(self, name: str) -> Callable[..., int]:
        function = self._find(name)
        function.argtypes = [ARGUMENT_TYPES[letter] for letter in self.prototypes[name]]
        function.restype = ctypes.c_int
        self._functions[name] = function
        return self._functions[name]


def address_of(data: Bytes) -> int:
    """Where the bytes are in this process. The caller keeps `data` alive."""
    if type(data) is bytes:
        return ctypes.c_void_p.from_buffer(ctypes.c_char_p(data)).value or 0
    return int(np.frombuffer(data, np.uint8).ctypes.data)


def function_address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0
