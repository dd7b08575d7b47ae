"""A command in a pseudo-terminal, and the screen that it draws."""

import os
import pty
import select
import subprocess
import sys
import termios

import pyte

from support.commands import until


class Terminal:
    def __init__(self, *arguments, columns=80, lines=24):
        self._ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (lines, columns))
        variables = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")}
        self.process = subprocess.Popen(
            [sys.executable, "-m", "thrust_rl", *map(str, arguments)],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env=variables | {"TERM": "xterm", "PYTHONUTF8": "1"},
        )
        self._theirs, self.screen = theirs, pyte.Screen(columns, lines)
        self._stream = pyte.ByteStream(self.screen)

    def text(self):
        while select.select([self._ours], [], [], 0.02)[0]:
            self._stream.feed(os.read(self._ours, 1 << 16))
        return "\n".join(line.rstrip() for line in self.screen.display)

    def shows(self, *parts):
        def check():
            text = self.text()
            return all(part in text for part in parts) and text

        return until(check, parts)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)
        os.close(self._theirs)
