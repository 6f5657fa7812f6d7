"""Errors that reach the user as one message, with no traceback."""

import difflib
from collections.abc import Iterable

from seerdb.core.secrets import redacted

_MOST_LISTED = 40

# What a user's code can end with. A stray sys.exit(0) in it must not pass for the command's success.
USER_CODE_FAULTS = (Exception, SystemExit)


class SeerdbError(Exception):
    """Work failed or is incomplete.

    Example:
        try:
            db.resume("first")
        except seerdb.SeerdbError as error:
            print(error)  # what was answered is stored
    """

    exit_code = 1


class InputError(SeerdbError):
    """Wrong usage or bad input. The message names the cause and what to do.

    Example:
        raise seerdb.InputError("Every sample needs options. Add an `options` column.")
    """

    exit_code = 2


class RequestError(SeerdbError):
    """One request cannot be answered. It is recorded as failed and the run goes on."""


def unknown(kind: str, name: str, known: Iterable[str], if_none: str = "There are none yet.") -> InputError:
    """The error for a name that does not exist, with the nearest one and the list of those that do."""
    names = sorted(known)
    if not names:
        return InputError(f"Unknown {kind} '{name}'. {if_none}")
    nearest = difflib.get_close_matches(name, names, n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return InputError(f"Unknown {kind} '{name}'.{hint} Known: {first_few(names, _MOST_LISTED)}.")


def first_few(items: Iterable[str], most: int = 3) -> str:
    listed = list(items)
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


def described(error: BaseException) -> str:
    """An error of a user's code, which may quote a key."""
    if isinstance(error, SystemExit):
        return redacted(f"it called sys.exit({error.code!r})")
    return f"{type(error).__name__}: {redacted(first_line(error))}"


def one_per_line(problems: list[str], most: int = 20) -> str:
    """Indented lines to follow a message's colon, with a count of those left off."""
    more = [f"and {len(problems) - most:,} more"] if len(problems) > most else []
    return "".join(f"\n  {line}" for line in [*problems[:most], *more])
