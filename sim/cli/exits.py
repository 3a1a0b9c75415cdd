"""Every way in which a command can end, and the exit status of each.

Scripts read 1 as a failed `--fail-…` check. Python, Typer and Rich each exit with 1 on faults of their own,
so none of them is left to choose the status.
"""

import errno
import mmap
import signal
import sys
import traceback
from collections.abc import Callable

from sim.cli.streams import discard_standard_output
from sim.errors import InputError
from sim.report.text import printable

ANSWERED = 0
CHECK_FAILED = 1
CANNOT_ANSWER = 2  # bad input or usage, or no room in memory or on the disk
BUG = 70  # EX_SOFTWARE in sysexits.h

_STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_NUMPY_BYTES = 96 << 20  # of address space, for its libraries and the buffer of OpenBLAS

# Under a limit on address space, the loader and the thread library say this in place of raising MemoryError.
_OUT_OF_MEMORY_PHRASES = (
    "failed to map segment",
    "cannot map zero-fill pages",
    "cannot allocate memory",
    "can't start new thread",
    "failed to launch worker thread",
    "bad_alloc",
)


class CheckFailedError(Exception):
    """The command gave its answer, and a check that the user asked for has failed."""


def exit_status_of(command: Callable[[], None]) -> int:
    """Run a command, say on standard error what stopped it if anything did, and return the status to exit with."""
    try:
        command()
    except SystemExit as exiting:
        if exiting.code == CHECK_FAILED:  # Typer's answer to an EOFError or a broken pipe inside the command
            traceback.print_exc()
            return BUG
        return int(exiting.code or ANSWERED)
    except CheckFailedError as failure:
        _say(str(failure))
        return CHECK_FAILED
    except Exception as error:
        if _is_out_of_memory(error):
            traceback.clear_frames(error.__traceback__)  # they hold the memory, and printing needs a little
            _say("out of memory")
            return CANNOT_ANSWER
        if isinstance(error, InputError):
            _say(str(error))
            return CANNOT_ANSWER
        traceback.print_exc()
        return BUG
    return ANSWERED


def check_room_for_numpy() -> None:
    """Raise OSError if NumPy cannot load under `ulimit -v`. Its OpenBLAS would end the process itself, with 1."""
    mmap.mmap(-1, _NUMPY_BYTES).close()


def unwind_on_signals() -> None:
    """Make Ctrl-C, SIGTERM and SIGHUP exit through every `finally`, to stop workers and remove scratch files."""
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as nohup leaves SIGHUP
            signal.signal(number, _unwind)


def _unwind(number: int, frame: object) -> None:
    # A second signal would cut the cleaning up short, and `timeout` and a closing terminal both send two.
    for other in _STOP_SIGNALS:
        signal.signal(other, lambda number, frame: None)
    discard_standard_output()  # flushing it could wait for ever on a reader that has stalled
    sys.exit(128 + number)


def _is_out_of_memory(error: BaseException | None) -> bool:
    """Whether this error, or one that it was raised in answer to, is a failure to get memory."""
    while error is not None:
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
            return True
        # An InputError can quote the user's own text.
        if not isinstance(error, InputError) and any(phrase in str(error).lower() for phrase in _OUT_OF_MEMORY_PHRASES):
            return True
        error = error.__cause__ or error.__context__
    return False


def _say(message: str) -> None:
    print(f"sim: {printable(message)}", file=sys.stderr)
