"""The `trtexec` command of the wheel."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and a new program would inherit that.
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin/trtexec", ["trtexec", *sys.argv[1:]])


if __name__ == "__main__":
    main()
