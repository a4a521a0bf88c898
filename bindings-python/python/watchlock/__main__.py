"""The `watchlock` command, which `python -m watchlock` also runs."""

import signal
import sys

from ._native import run_command


def main() -> int:
    # Python's handler would do nothing until the command had ended, and then raise.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return run_command(["watchlock", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
