"""glibc's loader takes its orders from the environment."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from zluda_trace.common.system.linux.libraries import PATH_VARIABLE

_MORE_STATIC_TLS = "glibc.rtld.optional_static_tls=8192"
"""With an audit library, glibc sizes static TLS before it has seen the libraries that need it."""


class Preloader:
    def __init__(self, libraries: Sequence[Path], variables: Mapping[str, str]) -> None:
        """`variables` join the program's environment. Raises `ValueError` for a path that will not do."""
        for path in libraries:
            if {" ", ":"} & set(str(path)):
                raise ValueError(f"{path} cannot be preloaded, as its path has a space or a colon")
        self._environment = environment = {**os.environ, **variables}
        environment["LD_PRELOAD"] = _joined(environment.get("LD_PRELOAD"), *libraries)
        # AddressSanitizer works beside our libraries, but would refuse to start after any.
        environment["ASAN_OPTIONS"] = _joined("verify_asan_link_order=0", environment.get("ASAN_OPTIONS"))

    def start(self, command: Sequence[str]) -> subprocess.Popen[bytes]:
        """Descriptors that we inherited are the program's. Our own are closed on exec. Raises `OSError`."""
        return subprocess.Popen(command, env=self._environment, close_fds=False)

    def follow(self, pid: int) -> None:
        """For a descendant that has not begun to run. Here it has inherited all that it needs."""


def redirecting(redirector: Path, folder: Path) -> dict[str, str]:
    """The variables that have `redirector` choose a program's libraries, and `folder` searched last."""
    return {
        "LD_AUDIT": _joined(redirector, os.environ.get("LD_AUDIT")),
        "GLIBC_TUNABLES": _joined(_MORE_STATIC_TLS, os.environ.get("GLIBC_TUNABLES")),
        **{name: _joined(os.environ.get(name), folder) for name in (PATH_VARIABLE, "LIBRARY_PATH")},
    }


def _joined(*entries: Path | str | None) -> str:
    return ":".join(str(entry) for entry in entries if entry)
