"""The interface of a method. SEER, RECAP, question answering and users' own all subclass it."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, runtime_checkable

from seerdb.core.datasets import DatasetProfile
from seerdb.core.errors import InputError
from seerdb.core.markup import Layout
from seerdb.core.messages import Message, laid_out_messages
from seerdb.core.models import ModelInfo
from seerdb.core.plans import Plan, Reading, Run, Stage, Step
from seerdb.core.requests import Generate, Result, Score, View, layout_of
from seerdb.core.samples import Item
from seerdb.core.settings import Settings as BaseSettings
from seerdb.evidence import recipes
from seerdb.grading.replies import Reply
from seerdb.grading.standard import read_reply
from seerdb.methods.asking import Asking, Wording, unrotated
from seerdb.methods.pointing import located
from seerdb.methods.prompts import option_word
from seerdb.store.database import Database

Sql = str | os.PathLike[str]  # a .sql file, relative to the class's own; or a query's text


class Results:
    """The answers so far. A plan that looked for one which is still to come is made again when it arrives.

    Example:
        if caption := results.get(caption_step):
            steps.append(self.score("answer", None, f"{caption.reply} {item.question}", item.options))
    """

    __slots__ = ("_by_key", "consulted", "is_waiting")

    def __init__(self, by_key: Mapping[str, Result]) -> None:
        self._by_key = by_key
        self.consulted: list[Step] = []
        self.is_waiting = False

    def get(self, step: Step) -> Result | None:
        """The model's answer to a step.

        Args:
            step: One of the steps that `plan` is about to return.

        Returns:
            Its result, or None while it is pending or has failed.

        Example:
            is_unsure = (result := results.get(step)) and max(result.nll()) - min(result.nll()) < 0.5
        """
        self.consulted.append(step)
        if (result := self._by_key.get(step.request.key)) is None:
            self.is_waiting = True
        return result


class Method(ABC):
    """What to ask a model about each sample (`plan`), and how to decide from its answers (`sql`).

    Attributes:
        name: What its runs are stored under. Default: the class's name in lower case.
        Settings: A subclass of `seerdb.Settings`. `self.settings` holds a run's values.
        sql: A query, or a list of them, that gives `run`, `sample_id`, `policy` and `prediction`, and optionally
            `source` and `reason`. Without one, the roles named by `policy` and `baseline` are its policies.
        policy: The policy that is the run's final answer.
        baseline: The policy that gains are measured against.
        report: A subclass of `seerdb.Report`, or its `module:Name`, for tables and explanations of its own.
        other_models: Settings that name a further model, for a `Stage`. The value `self` means the run's own.
        own_model_values: The values of those settings that name no further model. Default: only `self`.
        only_writer: The one of them that writes all of the method's replies. If it is hosted, `temperature` is its own.
        takes_detectors: Those of them that may be an object detector. It replies to a name with its boxes, as JSON.
        tuned_from: A setting that names a development run, or its dataset. Where it is given, `tune` chooses those of `tuned`.
        tuned: Settings that default to None, and can be chosen on a development run.
        reads_annotations: Whether items carry the dataset's boxes. The run then has the mark `oracle`.
        takes_several_images: Whether it shows `item.pictures`. If not, a dataset that needs that is refused.
        takes_video: Whether it can show an `item.picture` that is a video. If not, a dataset that has one is refused.
        has_replies_read: Whether each reply is given to `read`.
        needs: `relations` or `statements`. On a dataset with other samples, it then runs on the rows that qualify.
        settings: The run's values of `Settings`.
        data: What the run's samples are like, from `prepare` on.
        models: What is known of each model, under `model` and the names in `other_models`, from `prepare` on.

    Example:
        class Blind(seerdb.Method):
            policy, baseline = "blind", "seeing"

            def plan(self, item, results):
                return [
                    self.score("seeing", seerdb.views.full(item.picture), item.question, item.options),
                    self.score("blind", None, item.question, item.options),
                ]
    """

    name: ClassVar[str]
    Settings: ClassVar[type[BaseSettings]] = BaseSettings
    sql: ClassVar[Sql | Sequence[Sql]] = ()
    policy: ClassVar[str] = "direct"
    baseline: ClassVar[str | None] = None
    report: ClassVar[type | str | None] = None
    other_models: ClassVar[Sequence[str]] = ()
    own_model_values: ClassVar[Sequence[str]] = ("self",)
    only_writer: ClassVar[str | None] = None
    takes_detectors: ClassVar[Sequence[str]] = ()
    tuned_from: ClassVar[str | None] = None
    tuned: ClassVar[Sequence[str]] = ()
    reads_annotations = False
    takes_several_images = False
    takes_video = False
    has_replies_read = True
    needs: ClassVar[Literal["relations", "statements"] | None] = None
    _answer_role: ClassVar[str | None] = None  # of a built-in method whose SQL takes one step's answer as it is

    settings: Any
    data: DatasetProfile
    models: Mapping[str, ModelInfo]

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__.lower())

    def __init__(self, settings: BaseSettings) -> None:
        self.settings = settings
        self._stage_of_role: dict[str, Stage] = {}

    def check(self, data: DatasetProfile) -> None:  # noqa: B027
        """Refuse samples that do not suit the method, before a model is touched or anything is stored.

        Args:
            data: What the samples are like: their kinds, their options, and how many lack an image.

        Example:
            if data.without_options:
                raise seerdb.InputError("Every sample needs options.")
        """

    def prepare(self) -> None:  # noqa: B027
        """Called once `self.models` is known. The run stores `self.settings` as this leaves them.

        Example:
            self.settings.max_tokens = self.settings.max_tokens or self.models["model"].reply_tokens
        """

    def tune(self, database: Database, dev: Run) -> Mapping[str, Any]:
        """Choose the `tuned` settings on a finished development run. The run records where they came from.

        Args:
            database: The study. `database.rows(query, parameters)` gives the rows of a query as dicts.
            dev: The development run. `dev.name` is its `run` in the views.

        Returns:
            A value for each name in `tuned`.

        Example:
            return database.rows("SELECT median(margin) AS least_margin FROM step_answers WHERE run = ?", [dev.name])[0]
        """
        return {}

    def stages(self) -> Sequence[Stage]:
        """The order of work, for a method with several models. One model is in memory at a time.

        Example:
            return [Stage("captions", roles=("caption",), model="captioner"), Stage()]
        """
        return [Stage()]

    @abstractmethod
    def plan(self, item: Item, results: Results) -> Sequence[Step] | Plan:
        """All of the sample's steps that are known so far, the answered ones included. The same input must give the same.

        Args:
            item: The sample, without its right answer.
            results: The answers so far, for steps that depend on earlier ones.

        Returns:
            The steps, each with a role of its own, or a `Plan` of them.

        Example:
            return [self.generate("direct", seerdb.views.full(item.picture), item.question)]
        """

    def read(self, item: Item, role: str, result: Result) -> Reading:
        """The answer that a reply gives: the `prediction` of `step_answers`. By default, the standard grader's.

        Args:
            item: The sample.
            role: The role of the step that was answered.
            result: The model's answer. Its text is `result.reply`.

        Returns:
            One of `item.options`, any text if there are none, or None; with the name of the rule that decided.

        Example:
            return seerdb.Reading(item.options[result.reply.count("!") % 2], "by its exclamations")
        """
        words = tuple(map(option_word, item.options)) if item.kind == "choice" else item.options
        reply = Reply(result.reply or "", words, item.lettered, item.numeric, bool(result.cut_off), item.question)
        said, rule = read_reply(reply)
        return Reading(item.options[words.index(said)] if said and words else said, rule)

    def locate(self, item: Item, step: Step, result: Result) -> Reading:
        """In place of `read` where `item.asks_for` points or a box: those of a reply, in pixels of the sample's image.

        By default they are read as `qa` reads them, and mapped back from a crop or a mirror image.

        Args:
            item: The sample.
            step: The step that was answered.
            result: The model's answer.

        Returns:
            JSON, `[[x, y], ...]` or `[x1, y1, x2, y2]`, or None; with the name of the rule that decided.

        Example:
            return seerdb.Reading(json.dumps([[item.picture.width // 2, item.picture.height // 2]]), "the centre")
        """
        asked = "\n".join(part for part in layout_of(step.request) if isinstance(part, str))
        return located(item, asked, step.request.view, result, self.model_of(step.role).box_format)

    def after(self, stage: Stage) -> None:  # noqa: B027
        """Called when the samples have been through a stage: all of the run's, if it is `whole_run`.

        Args:
            stage: The one of `stages` that has ended.

        Example:
            self.threshold = statistics.median(self.margins.values())
        """

    def code(self) -> Mapping[str, str]:
        """A digest, by name, of whatever its plans rest on besides its class. The run's provenance records them.

        Example:
            return {"hints.txt": hashlib.sha256(Path("hints.txt").read_bytes()).hexdigest()}
        """
        return {}

    def recall(self, database: Database, run: Run) -> None:  # noqa: B027
        """Called after `prepare`, when a stored run goes on.

        Args:
            database: The study. `database.rows(query, parameters)` gives the rows of a query as dicts.
            run: The run as it was stored.

        Example:
            self.earlier = database.rows("FROM boxes WHERE run = ?", [run.name])
        """

    def review(self, database: Database, run: Run) -> Iterable[str]:
        """Warnings for the end of a run, if its numbers may not be what they seem.

        Args:
            database: The study. `database.rows(query, parameters)` gives the rows of a query as dicts.
            run: The run that has ended.

        Example:
            if database.rows("FROM steps WHERE run = ? AND cut_off", [run.name]):
                yield "Some replies were cut off."
        """
        return ()

    def prompt_of(self, item: Item) -> str:
        """The sample's whole prompt, as `qa` sends it: for a benchmark, in its authors' form.

        If the method has a setting `instruction`, that stands in for the benchmark's.

        Args:
            item: The sample.

        Example:
            self.generate("direct", seerdb.views.full(item.picture), self.prompt_of(item))
        """
        return Asking.of(item, Wording(self.data.protocol, instruction_in(self.settings))).prompt()

    def score(
        self,
        role: str,
        view: View | None,
        prompt: str,
        options: Sequence[str],
        words: Sequence[str] | None = None,
        *,
        history: Sequence[Message] = (),
        begun: str = "",
    ) -> Step:
        """A step that scores each option as the answer.

        Args:
            role: The step's name within its sample, by which SQL finds it.
            view: What the model is shown, from `seerdb.views`, or None for no image.
            prompt: The text that it is asked.
            options: The possible answers, as predictions are to name them.
            words: The text to score for each option. Default: the option itself, with `left` for `left_of` and the like.
            history: The messages before this one.
            begun: The beginning of the answer, which each option goes on from.

        Example:
            self.score("full", seerdb.views.full(item.picture), "Is the cup left or right?", item.options)
        """
        view, conversation = conversation_of(history, view, prompt, begun)
        texts = tuple(map(option_word, options) if words is None else words)
        return Step(role, self.model_of(role).score(view, prompt, texts, conversation), tuple(options))

    def generate(
        self,
        role: str,
        view: View | None,
        prompt: str,
        max_tokens: int | None = None,
        repeat: int = 0,
        *,
        history: Sequence[Message] = (),
        begun: str = "",
        stop: str | Sequence[str] = (),
    ) -> Step:
        """A step that asks for a reply.

        Args:
            role: The step's name within its sample, by which SQL finds it.
            view: What the model is shown, from `seerdb.views`, or None for no image.
            prompt: The text that it is asked.
            max_tokens: The longest reply. Default: the model's limit.
            repeat: Which of several replies to the same prompt this is, from 0. Each is sampled anew.
            history: The messages before this one.
            begun: The beginning of the answer. The reply is what the model adds to it.
            stop: Texts at which the reply ends. It does not include them.

        Example:
            self.generate("caption", seerdb.views.full(item.picture), "Describe the image.", max_tokens=64)
        """
        view, conversation = conversation_of(history, view, prompt, begun)
        request = self.model_of(role).generate(view, prompt, max_tokens, repeat, conversation, _stop_strings(stop))
        return Step(role, request)

    def stage_of(self, role: str) -> Stage | None:
        """The stage that computes a role's steps.

        Args:
            role: A step's role.

        Returns:
            The first stage that matches it, or None.

        Example:
            self.stage_of("caption").model  # "captioner"
        """
        if role not in self._stage_of_role:
            for stage in self.stages():
                if any(fnmatchcase(unrotated(role), pattern) for pattern in stage.roles):
                    return self._stage_of_role.setdefault(role, stage)
        return self._stage_of_role.get(role)

    def model_of(self, role: str) -> ModelInfo:
        """The model that answers a role's steps.

        Args:
            role: A step's role.

        Example:
            self.model_of("ground").box_format  # "thousandths"
        """
        if (stage := self.stage_of(role)) is None:
            raise InputError(f"No stage takes the role '{role}'. End `stages` with Stage(), which takes any.")
        return self.models[stage.model]

    def require_scores(self, model: str = "model") -> None:
        """In `prepare`, refuse a model that gives no log-probabilities before any of an experiment's runs begins.

        Args:
            model: `model` for the run's own, or one of `other_models`.

        Example:
            self.require_scores("captioner")
        """
        if not self.models[model].scores:
            raise InputError(
                f"This run scores options by their log-probabilities, which model '{self.models[model].name}' does not give. "
                "It can still answer questions (`seerdb run qa`) and write SEER's boxes (--grounder)."
            )

    def require_conversations(self, model: str = "model", *, scored: bool = False) -> None:
        """In `prepare`, refuse a model that takes only single prompts, before it is asked any first turn.

        Args:
            model: `model` for the run's own, or one of `other_models`.
            scored: Whether the conversations end in `score`, and not in `generate`.

        Example:
            self.require_conversations()
        """
        info = self.models[model]
        if need := info.needs_for_conversation.get(Score if scored else Generate):
            raise InputError(f"This run holds conversations, for which model '{info.name}' needs {need}.")


def instruction_in(settings: BaseSettings) -> str | None:
    text = getattr(settings, "instruction", None)
    return text if isinstance(text, str) else None


def conversation_of(history: Sequence[Message], view: Any, prompt: str, begun: str) -> tuple[View | None, Layout]:
    """The view of all its images, and its layout. A prompt on its own has none, and so keeps its key."""
    if not isinstance(view, View | None):
        raise InputError(
            f"a step takes a view, such as views.full(item.picture), or None; not a {type(view).__name__}."
        )
    begun = begun.strip(" ")  # a space belongs to the token after it
    if not history and not begun:
        return view, ()
    answer = [Message("assistant", begun)] if begun else []
    views, layout = laid_out_messages([*history, Message("user", view, prompt), *answer])
    return recipes.several(views) if views else None, layout


def _stop_strings(given: str | Sequence[str]) -> tuple[str, ...]:
    stops = (given,) if isinstance(given, str) else tuple(given)
    if not all(isinstance(stop, str) and stop for stop in stops):
        raise InputError("`stop` takes texts that are not empty.")
    return tuple(sorted(set(stops)))


class Regraded(NamedTuple):
    role: str
    reading: Reading | None
    is_settled: bool = True  # false while its reading waits for a request


@runtime_checkable
class Regrades(Protocol):
    """What a method offers so that its stored replies can be read again, with no model and no image."""

    def take_grader(self, name: str | None) -> str:
        """Use this grader, or the one that the run should have. Returns its name."""

    def readings(self, item: Item, replies: Mapping[str, Result]) -> Iterator[Regraded]:
        """One for each step that the sample still needs, given its replies by role."""
