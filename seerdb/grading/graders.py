"""Finding a grader by its name, and holding a user's to what a grader may return."""

from collections.abc import Callable

from seerdb.core.errors import USER_CODE_FAULTS, InputError, unknown
from seerdb.core.extensions import failure, installed, is_extension, load_extension
from seerdb.core.fingerprints import fingerprint
from seerdb.core.plans import Reading
from seerdb.grading.replies import Reply
from seerdb.grading.standard import read_reply

STANDARD, EXACT = "standard", "exact"  # the second is SQL: see queries/common/grading.sql

Grader = Callable[[Reply], Reading]


def check_grader(name: str) -> None:
    if name not in (STANDARD, EXACT) and not is_extension("grader", name):
        known = [STANDARD, EXACT, *installed("grader")]
        raise InputError(f"{unknown('grader', name, known)} Give your own as module:function.")


def grader_code(name: str) -> dict[str, str]:
    return {} if name in (STANDARD, EXACT) else {name: fingerprint(load_extension("grader", name))}


def find_grader(name: str) -> Grader:
    if name == STANDARD:
        return read_reply
    function, label = load_extension("grader", name), f"Grader '{name}'"

    def checked(reply: Reply) -> Reading:
        try:
            given = function(reply)
        except USER_CODE_FAULTS as error:
            raise failure(label, f"on the reply {reply.text[:60]!r}", error) from None
        prediction, rule = given if isinstance(given, Reading) else (given, name)
        if prediction is not None and not (
            prediction in reply.options if reply.options else isinstance(prediction, str)
        ):
            wanted = "one of reply.options" if reply.options else "a text"
            raise InputError(
                f"{label} gave {prediction!r:.60} for the reply {reply.text[:60]!r}. It must give {wanted}, or None."
            )
        return Reading(prediction or None, str(rule))

    return checked
