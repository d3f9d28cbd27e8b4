"""What `record` shows on a terminal."""

import os
import pty
import re
import subprocess
import termios
from contextlib import suppress

from tests.tracer.recorder.test_crashes import RECORD


def test_a_terminal_has_a_status_line_below_the_programs_output(client):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    command = [*RECORD, "--budget", "1", client, "alloc=4000", "add=3", "say=hello", "read"]
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(
        command, **streams, preexec_fn=lambda: os.login_tty(0), env=os.environ | {"TERM": "xterm"}
    ):
        os.close(theirs)
        shown = b""
        while not re.search(
            rb"\x1b\[1;23r\x1b\[24;1H.*3 launches, trace [\d.]+ .iB; the budget is spent", shown
        ):
            shown += os.read(ours, 4096)
        os.write(ours, b"x\n")
        with suppress(OSError):
            while more := os.read(ours, 4096):
                shown += more
    os.close(ours)
    assert shown.rindex(b"\x1b[r") > shown.rindex(b"\x1b[1;23r")
    lines = re.sub(rb"(\x1bD\x1b\[A)?\x1b7.*?\x1b8", b"", shown).decode().splitlines()
    assert lines[:3] == ["hello", "x", "x"]
    assert "but only hashes once the budget was spent (--last N" in lines[-2]
