"""The `seerdb` program."""

import gc
import os
import signal


def _stop_at_once(number: int, _frame: object) -> None:
    os.write(2, b"Stopped.\n")
    os._exit(128 + number)


def main() -> None:
    signal.signal(signal.SIGINT, _stop_at_once)  # while libraries load, and once a command is over, nothing can be lost
    gc.disable()  # imports make much that lives on, and little garbage
    from seerdb.cli import main as cli

    gc.freeze()
    gc.enable()
    cli.main()


if __name__ == "__main__":
    main()
