"""The default scoring rule: what the model would say, however it spells it and wherever it puts it."""

import math
import random
from functools import cache

import pytest
import torch

from seerdb.core.requests import Job, Result, Score
from seerdb.evidence.draw import draw
from seerdb.runners.spellings import Search, Speller, Text
from tests.support.chat_server import completion
from tests.support.hosted_services import exchange, quick_retries_and_a_key  # noqa: F401
from tests.support.plain_loop import PlainLoop
from tests.support.plain_spellings import Spelled
from tests.support.running import answer_all, encoded_images, open_runner, view_of
from tests.support.served import ROUTES, open_served, stand_in
from tests.support.tiny_models import BUILDERS, quick_and_soak

# Each prompt's options, and the replies that a model is taught for it.
LESSONS = {
    "Which?": (("A", "B"), ["Answer: B", "Answer: (A)", "The answer is **B**", "Answer:\nB"]),
    "How many?": (("1", "10"), ["10", "1."]),
    "Where?": (("left", "right"), ["Left", "RIGHT"]),
}


@pytest.fixture(scope="module")
def view(tmp_path_factory):
    return view_of(tmp_path_factory.mktemp("images"))


@pytest.fixture(scope="module")
def jobs(view):
    return [Job(view, [Score("m", view, prompt, options) for prompt, (options, _) in LESSONS.items()])]


@pytest.fixture(scope="module")
def taught(tiny, view, tmp_path_factory):
    """Random weights write no lead-in, so a family's head is fitted to the lessons."""

    @cache
    def teach(family):
        plain, states, targets = PlainLoop(tiny(family)), [], []
        head, space = plain.model.get_output_embeddings(), plain.space
        with head.register_forward_pre_hook(lambda _, hidden: states.append(hidden[0][0])), torch.no_grad():
            for prompt, reply in ((prompt, reply) for prompt, (_, own) in LESSONS.items() for reply in own):
                start = len(plain.inputs(draw(view), prompt, "")["input_ids"][0])
                plain.model(**(inputs := plain.inputs(draw(view), prompt, space + reply)))
                states[-1] = states[-1][start - 1 : -1]
                targets.append(inputs["input_ids"][0, start:])
        head.weight = torch.nn.Parameter(head.weight.detach().clone())
        optimiser = torch.optim.Adam([head.weight], lr=0.05)
        for _ in range(400):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(torch.cat(states) @ head.weight.T, torch.cat(targets)).backward()
            optimiser.step()
        plain.model.config.tie_word_embeddings = plain.model.config.get_text_config().tie_word_embeddings = False
        plain.model.save_pretrained(folder := tmp_path_factory.mktemp("taught"))
        plain.processor.save_pretrained(folder)
        return folder

    return teach


@pytest.mark.parametrize("family", quick_and_soak(BUILDERS, {"smolvlm", "qwen3.5"}))
def test_spellings_and_lead_ins_are_summed_as_by_the_plain_loop_on_one_encoding(taught, jobs, view, family, unchecked):
    runner, plain = open_runner(taught(family)), PlainLoop(taught(family))
    encoded, results = encoded_images(runner), answer_all(runner, jobs)
    for request in jobs[0].requests:
        result, expected = results[request.key], Spelled(plain, draw(view), request.prompt, request.continuations)
        assert [{each.text for each in own} for own in result.spellings] == expected.texts
        assert result.nll() == pytest.approx(expected.nll, abs=1e-4) and sum(expected.probability) > 0.8
    spelled = {each.text.strip() for result in results.values() for own in result.spellings for each in own}
    assert {"Answer: A", "Answer: (B", "The answer is **A", "LEFT", "Right"} <= spelled
    assert len(encoded) == 1 or family == "other"


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("family", ["smolvlm", pytest.param("qwen3-vl-thinking", marks=pytest.mark.soak)])
def test_a_server_gives_the_local_runners_spellings(taught, jobs, family, route):
    local = answer_all(open_runner(taught(family)), jobs)
    with stand_in(route, taught(family)) as server:
        served = answer_all(open_served(server), jobs)
    for key, result in served.items():
        assert result.error is None and result.continuations == local[key].continuations
        assert result.nll() == pytest.approx(local[key].nll(), abs=1e-4)


def test_states_outlast_the_rounds_of_a_batch_that_does_not_fit_the_cache(taught, tmp_path, unchecked):
    runner = open_runner(taught("smolvlm"), batch_tokens=4000)
    runner._prefiller.prefixes.most_bytes, encoded = 0, encoded_images(runner)
    views = [view_of(tmp_path, seed=seed) for seed in range(4)]
    results = answer_all(runner, [Job(view, [Score("m", view, "Where?", ("left", "right"))]) for view in views])
    assert len(encoded) == 4 and any(len(own) > 1 for result in results.values() for own in result.spellings)


def searched(options, next_token, stepwise=False):
    """With a character for a token. `next_token` gives the probability of a text's last, given the others."""

    def tokens_of(text):
        return tuple(map(ord, text))

    search, result = Search(options, [Text(o, tokens_of(o)) for o in options], Speller(tokens_of)), Result("")
    while wanted := search.wanted(stepwise):
        for each in wanted:
            text = each.text.text[: each.length]
            search.learn(each.tokens, [math.log(next_token(text[: end + 1])) for end in range(len(text))])
    search.fill_in(result)
    return result


def saying(replies):
    """A model that gives these replies with these probabilities."""

    def share(text):
        return sum(p for reply, p in replies.items() if reply.startswith(text))

    return lambda text: share(text) / share(text[:-1]) if share(text) else 1e-12


@pytest.mark.parametrize(
    ("options", "replies", "expected"),
    [
        (("yes", "no"), {" Yes.": 0.5, "yes": 0.1, "**NO**": 0.3, "Maybe": 0.1}, [0.6, 0.3]),
        (("A", "B"), {"Answer: B": 0.6, "(A)": 0.2, "A.": 0.1, "a cat": 0.1}, [0.3, 0.6]),
        (("A", "B"), {"The correct answer is:\n\n**B**": 0.6, "\nA": 0.3, "Answer:\n(A)": 0.1}, [0.4, 0.6]),
        (("1", "10"), {"10": 0.7, "1.": 0.2, "Answer: 10": 0.1}, [0.2, 0.8]),
        (("on", "on top of"), {"On top of it": 0.7, "On.": 0.3}, [0.3, 0.7]),
        (("us", "US"), {"US": 0.7, " us": 0.2, "Us": 0.1}, [0.3, 0.7]),
    ],
)
def test_each_option_gets_the_probability_of_the_replies_that_give_it(options, replies, expected):
    result = searched(options, saying(replies))
    assert [math.exp(total) for total in result.option_logprobs] == pytest.approx(expected, abs=1e-5)
    assert result.nll() == pytest.approx(
        [-math.log(p) / len(o) for p, o in zip(expected, options, strict=True)], abs=1e-4
    )


def test_the_order_of_scoring_changes_no_score_and_the_mass_is_a_probability():
    for seed in range(40):
        chance = random.Random(seed)
        options = chance.sample(["A", "B", "1", "10", "on", "On top", "the answer", "Answer"], chance.randint(2, 4))
        parts = (
            ["", "Answer:\n", "Answer: ", " The answer is "],
            ["", "**", "("],
            [*options, *map(str.upper, options), "x"],
        )
        replies = {"".join(map(chance.choice, parts)) + ".": chance.random() ** 6 for _ in range(12)}
        at_once, stepwise = (searched(options, saying(replies), way) for way in (False, True))
        assert at_once.spellings == stepwise.spellings and at_once.option_logprobs == stepwise.option_logprobs
        assert sum(map(math.exp, at_once.option_logprobs)) <= 1 + 1e-4


def test_a_hosted_model_is_scored_after_the_lead_in_that_it_writes():
    places = [
        {"Answer": 0.7, "B": 0.2, "a": 0.05},
        {":": 1.0},
        {" **": 0.8, " A": 0.15, " B": 0.05},
        {"B": 0.75, "A": 0.25},
        {"**": 1.0},
        {" A": 0.9, " B": 0.1},  # of whatever follows the answer
    ]
    listed = [[{"token": token, "logprob": math.log(p)} for token, p in place.items()] for place in places]
    reply = completion("Answer: **B** A", logprobs={"content": [top[0] | {"top_logprobs": top} for top in listed]})
    done = exchange(lambda *_: reply, [Score("m", None, "Which?", options) for options in (("A", "B"), ("A", "C"))])
    scored, absent = sorted(done.results, key=lambda result: bool(result.error))
    expected = [0.7 * (0.15 + 0.8 * 0.25), 0.2 + 0.7 * (0.05 + 0.8 * 0.75)]
    assert scored.nll() == pytest.approx([-math.log(p) for p in expected])
    assert scored.continuations == ["Answer: **A", "Answer: **B"] and "option 'C' is not" in absent.error


def test_half_precision_keeps_near_margins_apart(tiny):
    """On a head whose logits lie far from 0, as a real one's do. A run that began without this goes on without."""
    requests = [Score("m", None, f"Is it {number}?", ("a", "b")) for number in range(160)]

    def margins(stored):
        runner = open_runner(tiny("qwen3-vl"), stored, dtype="bfloat16", answer_tokens="option", batch_tokens=8000)
        a, b = runner._chat.tokenizer.convert_tokens_to_ids(["a", "b"])
        weight = runner._model.lm_head.weight.data
        weight[a], weight[b] = 8 * weight[a], 8 * weight[a] + weight[b]
        return [second - first for first, second in map(Result.nll, answer_all(runner, [Job(None, requests)]).values())]

    assert len({round(margin, 4) for margin in margins(None)}) > 150
    assert len({round(margin, 4) for margin in margins({"dtype": "bfloat16"})}) < 100
