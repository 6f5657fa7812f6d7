"""Finding a grader by its name, and holding a user's to what a grader may return."""

from collections.abc import Callable

from seerdb.core.errors import USER_CODE_FAULTS, InputError, described, unknown
from seerdb.core.extensions import fingerprint, installed, is_extension, load_extension, place_of
from seerdb.core.plans import Reading
from seerdb.grading.replies import Reply
from seerdb.grading.standard import read_reply

STANDARD, EXACT = "standard", "exact"  # the second is SQL: see queries/common/grading.sql

_FAILED = "failed: "  # begins the rule of a reading that is none, here and in the macro _grader_failed

Grader = Callable[[Reply], Reading]


def check_grader(name: str) -> None:
    if name not in (STANDARD, EXACT) and not is_extension("grader", name):
        known = [STANDARD, EXACT, *installed("grader")]
        raise InputError(f"{unknown('grader', name, known)} Give your own as module:function.")


def grader_code(name: str) -> dict[str, str]:
    return {} if name in (STANDARD, EXACT) else {name: fingerprint(load_extension("grader", name))}


def failed_reading(error: BaseException) -> Reading:
    """It fails its own sample, and no other."""
    return Reading(None, f"{_FAILED}{described(error)}{place_of(error)}")


def has_failed(reading: Reading | None) -> bool:
    return reading is not None and reading.prediction is None and str(reading.rule).startswith(_FAILED)


def find_grader(name: str) -> Grader:
    function = read_reply if name == STANDARD else load_extension("grader", name)

    def checked(reply: Reply) -> Reading:
        try:
            given = function(reply)
        except USER_CODE_FAULTS as error:
            return failed_reading(error)
        prediction, rule = given if isinstance(given, Reading) else (given, name)
        if prediction is not None and not (
            prediction in reply.options if reply.options else isinstance(prediction, str)
        ):
            wanted = "one of reply.options" if reply.options else "a text"
            return failed_reading(ValueError(f"it gave {prediction!r:.60}, and must give {wanted}, or None"))
        return Reading(prediction or None, str(rule))

    return checked
