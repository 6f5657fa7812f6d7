"""The base of every group of settings, those that all models share, and the messages for wrong ones."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from seerdb.core.errors import InputError, unknown
from seerdb.core.requests import Generate, Sampling, Score

_FILTERS = ("top_p", "top_k")
_PENALTIES = ("repetition_penalty", "presence_penalty")
_CHECKPOINTS_OWN = ("temperature", *_FILTERS, *_PENALTIES)
_COLLECTIONS = ("list_type", "tuple_type", "dict_type")  # pydantic's names for errors

S = TypeVar("S", bound="Settings")
D = TypeVar("D", bound="DecodingSettings")


@dataclass(frozen=True)
class Added:
    """Annotates a setting that earlier releases lacked, with the value that gives their behaviour.

    A stored run that lacks the setting takes that value. At that value it enters no request key or default name.

    Args:
        former: The value under which the method behaves as it did without the setting.

    Example:
        repeats: Annotated[int, Added(1)] = 3
    """

    former: Any


class Settings(BaseModel):
    """What `--set NAME=VALUE` may give. It is a pydantic model, so each value is checked and converted.

    A list may be given as `a,b` or as JSON.

    Example:
        class Settings(seerdb.Settings):
            padding: float = 0.5
    """

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, protected_namespaces=(), coerce_numbers_to_str=True)

    # Settings that cannot change an answer, and so may differ when a run is resumed.
    operational: ClassVar[frozenset[str]] = frozenset()
    # Settings that only add requests, so that a finished run can be given more of them.
    additive: ClassVar[frozenset[str]] = frozenset()
    # Settings that follow from the model where they are None. A stored run keeps its own, whatever would follow now.
    inferred: ClassVar[frozenset[str]] = frozenset()
    # Limits of replies. A stored run may be given higher ones, and then asks again only what was cut off.
    limits: ClassVar[frozenset[str]] = frozenset()
    # Settings whose default has changed: the kind of request that each bears on, and the default that it had.
    redefaulted: ClassVar[Mapping[str, tuple[type, Any]]] = {}

    @classmethod
    def grown(cls, name: str, stored: Any, given: Any) -> Any:
        """An additive setting's value, when a run that has one is given another."""
        return list(dict.fromkeys([*stored, *given])) if isinstance(given, list) else max(stored, given)

    def idle(self) -> Mapping[str, str]:
        """Those that the others leave with no effect, each with what it needs. A new run refuses them."""
        return {}

    def only_deciding(self) -> set[str]:
        """Those of a built-in method that are given, and that only its SQL reads: no plan depends on them."""
        return set()

    @classmethod
    def former_values(cls) -> dict[str, Any]:
        fields = cls.model_fields.items()
        return {name: note.former for name, field in fields for note in field.metadata if isinstance(note, Added)}

    @classmethod
    def as_it_ran(cls, stored: Mapping[str, Any]) -> dict[str, Any]:
        """A stored run's values, with the former ones of whatever has been added since."""
        return cls.former_values() | dict(stored)

    @classmethod
    def without_additions(cls, values: Mapping[str, Any], stored: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The values, less the added ones that are at their former value and that a `stored` run does not have."""
        former, stored = cls.former_values(), stored or {}
        return {
            key: value for key, value in values.items() if key in stored or key not in former or value != former[key]
        }


class ModelSettings(Settings):
    """What every kind of model takes."""

    version: Annotated[str | None, Added(None)] = Field(
        None,
        min_length=1,
        description="Any text that says which weights the model has. Another text is another model, with answers of its own.",
    )

    def declared(self) -> dict[str, str]:
        """Its part of the model's identity: the user's word for what seerdb cannot see."""
        return {} if self.version is None else {"declared_version": self.version}


class DecodingSettings(ModelSettings):
    """Thinking and sampling, which local, served and hosted models share. A setting that is None was not given."""

    thinking: Annotated[Literal["on", "off"] | None, Added(None)] = Field(
        None,
        description="Whether the model reasons before it answers. By default its chat template or its service decides.",
    )
    decoding: Annotated[Literal["greedy", "model"] | None, Added("greedy")] = Field(
        None,
        description="`greedy` takes the likeliest token. `model` samples as the checkpoint's generation config or the service does, "
        "and is the default for a model that thinks.",
    )
    temperature: Annotated[float | None, Added(None)] = Field(
        None, ge=0, le=2, description="Above 0, a reply's tokens are sampled at this temperature."
    )
    top_p: Annotated[float | None, Added(None)] = Field(
        None, gt=0, le=1, description="Sample among the likeliest tokens that together hold this probability."
    )
    top_k: Annotated[int | None, Added(None)] = Field(
        None, ge=0, description="Sample among this many of the likeliest tokens. 0 keeps all."
    )
    repetition_penalty: Annotated[float | None, Added(None)] = Field(
        None, gt=0, le=2, description="Above 1, tokens that are already in the prompt or the reply become less likely."
    )
    presence_penalty: Annotated[float | None, Added(None)] = Field(
        None, ge=-2, le=2, description="Taken once from the logit of each token that the reply already has."
    )
    sampling_seed: Annotated[int | None, Added(None)] = Field(
        None, ge=0, lt=2**63, description="The seed of sampled replies. Another seed gives other replies."
    )

    redefaulted: ClassVar[Mapping[str, tuple[type, Any]]] = {
        "answer_tokens": (Score, "option"),
        "decoding": (Generate, "greedy"),
    }

    @field_validator("thinking", mode="before")
    @classmethod
    def _as_a_word(cls, given: Any) -> Any:
        """YAML reads a bare `on` as true."""
        return {"true": "on", "false": "off"}.get(str(given).lower(), given)

    def with_decoding(self: D, thinks: bool) -> D:
        """Greedy decoding traps reasoning in loops, so by default a model that thinks samples as its makers do."""
        is_makers = thinks and ("temperature" not in self.model_fields_set or self.temperature is None)
        return self.model_copy(update={"decoding": self.decoding or ("model" if is_makers else "greedy")})

    def with_checkpoints_own(self: D, generation_config: Mapping[str, Any]) -> D:
        """Under `decoding=model`, what was not given is what transformers' `generate` would do with this config."""
        if self.decoding != "model":
            return self
        own = {"temperature": 1.0, "top_k": 50} if generation_config.get("do_sample") else {}
        taken = _CHECKPOINTS_OWN if own else _PENALTIES
        own |= {name: generation_config[name] for name in taken if generation_config.get(name) is not None}
        if own.get("top_k", 0) < 0:
            own["top_k"] = 0  # as some write "all"
        return self.model_copy(update={name: value for name, value in own.items() if getattr(self, name) is None})

    def sampling(self) -> Sampling:
        penalty, presence = float(self.repetition_penalty or 1), float(self.presence_penalty or 0)
        if self.temperature:
            top_p, top_k = float(self.top_p or 1), self.top_k or 0
            return Sampling(float(self.temperature), top_p, top_k, penalty, self.sampling_seed or 0, presence)
        idle = [name for name in (*_FILTERS, "sampling_seed") if getattr(self, name) is not None]
        if idle and self.temperature is None:
            remedy = (
                " or decoding=model" if self.decoding != "model" else ", as the checkpoint's own decoding is greedy"
            )
            raise InputError(
                f"Setting {idle[0]} does nothing in greedy decoding. Leave it out, or add --set temperature=T{remedy}."
            )
        return Sampling(repetition_penalty=penalty, presence_penalty=presence)


def parse_settings(kind: type[S], values: Mapping[str, Any], prefix: str = "") -> S:
    try:
        return kind.model_validate(dict(values))
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0]) if problem["loc"] else ""
        is_text = problem["type"] in _COLLECTIONS and isinstance(values.get(name), str)
        if is_text and (members := _members(values[name], problem["type"] == "dict_type")) is not None:
            return parse_settings(kind, {**values, name: members}, prefix)
        if problem["type"] == "extra_forbidden":
            raise unknown("setting", prefix + name, (prefix + known for known in kind.model_fields)) from None
        if problem["type"] == "missing":
            raise InputError(f"Setting '{prefix}{name}' is required.") from None
        reason = problem["msg"].removeprefix("Value error, ")
        raise InputError(f"Setting {prefix}{name}={problem['input']} is not valid: {reason}.") from None


def _members(text: str, is_mapping: bool) -> list[Any] | dict[str, Any] | None:
    """A collection as the command line gives it: JSON, or values between commas."""
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(text), list | dict):
            return found
    return None if is_mapping else [part.strip() for part in text.split(",") if part.strip()]


def parse_names(
    given: str | Iterable[str] | None, known: Iterable[str], kind: str, aliases: Mapping[str, str]
) -> list[str]:
    """A list such as `a,b` or `all`, in the order of `known`."""
    every = list(known)
    parts = given.split(",") if isinstance(given, str) else given or []
    names = {str(part).strip().lower().replace("-", "_") for part in parts}
    names = {aliases.get(name, name) for name in names} - {"", "none"}
    if strangers := names - {"all", *every}:
        raise unknown(kind, min(strangers), [*every, "all"])
    return [name for name in every if name in names or "all" in names]
