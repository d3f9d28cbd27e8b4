"""The part of the recorder that lives in the program: C, with a few lines of JavaScript for Frida on Linux.

Its folders are layers, channel < tables < capture < handlers < hooks, and none calls or includes a higher
one. The header of a folder's name states its interface. The files beside this one lie under them all:
protocol.h says what passes between the agent and the recorder.
"""

from pathlib import Path

from zluda_trace.common.native import build_library, sources_in
from zluda_trace.common.system import compiler

FOLDER = Path(__file__).parent
HASH_KERNEL = FOLDER / "capture" / "hash_pages.ptx"
LIBRARY_NAME = compiler.file_name("libzluda-trace-agent.so")
_LAYERS = ("channel", "tables", "capture", "handlers", "hooks")
_OWN_UNWINDER = ("-static-libgcc", "-lgcc_eh")
"""A preloaded libgcc_s would displace the program's own. Zig links an unwinder only if it is named."""


def build_agent() -> Path:
    folders = [FOLDER, *(FOLDER / layer for layer in _LAYERS), FOLDER.parent / "api"]
    sources = [
        *(source for folder in folders for source in sources_in(folder)),
        compiler.FOLDER / "registers.S",
    ]
    return build_library(
        LIBRARY_NAME,
        sources,
        flags=["-fvisibility=hidden", "-ftls-model=initial-exec", "-Wl,-z,now", "-ldl", *_OWN_UNWINDER],
        generated={path.name: path.read_bytes() for path in FOLDER.rglob("*.ptx")},
    )


def script() -> str:
    return (FOLDER / "hooks" / "linux" / "hooks.js").read_text()
