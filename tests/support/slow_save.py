"""`thrust-rl`, with a checkpoint that stays half written while the file `slow` exists."""

import time
from pathlib import Path

from thrust_rl.cli import main
from thrust_rl_core import archive

write = archive.write


def write_slowly(*arguments):
    write(*arguments)
    while Path("slow").exists():
        Path("saving").touch()
        time.sleep(0.01)


archive.write = write_slowly
main()
