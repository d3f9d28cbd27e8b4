"""Loads each DLL of a folder by its path, as PyTorch does, and then computes."""

import ctypes
import sys
from pathlib import Path


def multiply(extension):
    extension.compute()


libraries = {file.stem: ctypes.CDLL(str(file)) for file in sorted(Path(sys.argv[1]).resolve().glob("*.dll"))}
multiply(libraries["extension"])
