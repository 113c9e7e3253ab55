"""The `tickwise` command: it becomes the program that the wheel carries."""

import os
import signal
import sys
from pathlib import Path

from . import _native


def main() -> None:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = Path(_native.__file__).with_name("bin") / "tickwise"
    os.execv(program, ["tickwise", *sys.argv[1:]])


if __name__ == "__main__":
    main()
