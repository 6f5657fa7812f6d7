"""Continuous batching and sampling, against plain `generate` and against the reply's own run alone."""

import json
import random
import shutil
from collections import Counter
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from scipy.stats import chisquare
from transformers import Qwen3Config, TopKLogitsWarper, TopPLogitsWarper

from seerdb.core.requests import Generate, Job, Sampling, Score
from seerdb.evidence.draw import draw
from seerdb.runners.local import generation, safeguards
from seerdb.runners.local.attention import Architecture
from seerdb.runners.local.kv_cache import State
from seerdb.runners.local.pool import Pool
from seerdb.runners.local.runner import _bytes_for_replies
from seerdb.runners.local.sampling import Sampler, choose
from tests.support.plain_loop import PlainLoop
from tests.support.running import answer_all, answer_one, encoded_images, open_runner, view_of
from tests.support.served import open_served, stand_in
from tests.support.tiny_models import BUILDERS, VARIANTS, quick_and_soak

FURTHER = quick_and_soak(VARIANTS, ())
SAMPLED = Sampling(temperature=1.3, top_p=0.9, top_k=40, repetition_penalty=1.2, seed=3)


@pytest.fixture(autouse=True)
def small_buckets(monkeypatch):
    """So that short replies have several, and outgrow them."""
    monkeypatch.setattr("seerdb.runners.local.pool._STEPS_AHEAD", 6)
    monkeypatch.setattr("seerdb.runners.local.pool._LEAST_SAVING", 8)
    monkeypatch.setattr(generation, "free_memory", lambda: None)


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    folder = tmp_path_factory.mktemp("views")
    return [view_of(folder, size) for size in ((64, 48), (150, 60), (70, 130))]


def jobs_on(views, limits=(3, 22), **more):
    return [
        Job(view, [Generate("m", view, "Where is the cat?" + " Say." * (n + k), limit + n, **more) for k, limit in enumerate(limits)])
        for n, view in enumerate([*views, None])
    ]  # fmt: skip


def replies(runner, jobs):
    results = answer_all(runner, jobs)
    return [results[request.key].error or results[request.key].reply for job in jobs for request in job.requests]


@pytest.fixture
def steps(monkeypatch):
    """The number of replies in each step."""
    sizes, step = [], Pool.step

    def counted(self, tokens):
        sizes.append(len(tokens))
        return step(self, tokens)

    monkeypatch.setattr(Pool, "step", counted)
    return sizes


@pytest.mark.parametrize("family", [*BUILDERS, *FURTHER])
def test_replies_that_join_and_leave_equal_plain_generates(tiny, views, family, steps, no_fallback):
    jobs, plain = jobs_on(views), PlainLoop(tiny(family))
    asks = [ask for job in jobs for ask in job.requests]
    expected = [plain.opening + plain.reply(ask.view and draw(ask.view), ask.prompt, ask.max_tokens) for ask in asks]
    assert replies(open_runner(tiny(family), batch_tokens=4000, batch_replies=5), jobs) == expected
    assert max(steps, default=1) == (1 if family == "other" else 5) or family.startswith("qwen4")


@pytest.mark.parametrize("family", [*(family for family in BUILDERS if family != "other"), *FURTHER])
def test_later_rounds_on_a_view_equal_the_plain_loop_and_encode_nothing(tiny, views, family, monkeypatch):
    monkeypatch.setattr(
        safeguards.FastPathCheck, "_covers", lambda *_: True
    )  # its plain pass would encode a view again
    runner, plain = open_runner(tiny(family), batch_tokens=4000), PlainLoop(tiny(family))
    encoded, results = encoded_images(runner), {}
    first, later = (
        [Job(view, [Score("m", view, prompt, ("no", "far left", "far right")) for prompt in prompts]) for view in views[:2]]
        for prompts in (["Is it?"], ["Where is the cat relative to the dog?", "Where is the dog?"])
    )  # fmt: skip
    for jobs in (first[:1] + jobs_on(views[:2], (2,)), first[1:] + later):
        results |= answer_all(runner, jobs, close=False)
    assert len(encoded) == 2 == pytest.approx(sum(result.encoder_passes for result in results.values()))
    for request in (request for job in first + later for request in job.requests):
        result, image = results[request.key], draw(request.view)
        expected = [plain.logprobs(image, request.prompt, text, result.input_tokens) for text in result.continuations]
        assert result.logprobs == [pytest.approx(tokens, abs=1e-4) for tokens in expected]


def test_a_short_reply_is_handed_over_while_a_long_one_goes_on(tiny, views):
    runner = open_runner(tiny("qwen3-vl"))
    long, short = (Generate("m", views[0], "Where is the cat?", limit) for limit in (30, 2))
    runner.submit(Job(views[0], [long]))
    assert not runner.collect()
    runner.submit(Job(views[0], [short]))
    assert [result.key for _ in range(12) for result in runner.collect()] == [short.key]


@pytest.mark.parametrize("family", ["qwen3-vl", "other"])
def test_a_sampled_reply_depends_on_its_request_and_seed_alone(tiny, views, family):
    jobs = jobs_on(views[:2], (6, 9), sampling=SAMPLED)
    together = replies(open_runner(tiny(family), batch_tokens=4000), jobs)
    singly = [Job(job.view, [request]) for job in jobs for request in job.requests][::-1]
    assert replies(open_runner(tiny(family), batch_replies=1), singly)[::-1] == together
    for other in ({"sampling": SAMPLED._replace(seed=4)}, {"sampling": SAMPLED, "repeat": 1}):
        assert not set(replies(open_runner(tiny(family)), jobs_on(views[:2], (6, 9), **other))) & set(together)


def test_a_repetition_penalty_equals_plain_generates(tiny, views):
    plain = PlainLoop(tiny("qwen2.5-vl"))
    plain.model.generation_config.repetition_penalty = 1.7
    jobs = jobs_on(views[:1], (20, 25), sampling=Sampling(repetition_penalty=1.7))
    expected = [plain.reply(r.view and draw(r.view), r.prompt, r.max_tokens) for job in jobs for r in job.requests]
    assert replies(open_runner(tiny("qwen2.5-vl")), jobs) == expected
    assert replies(open_runner(tiny("qwen2.5-vl")), jobs_on(views[:1], (20, 25))) != expected


def test_a_presence_penalty_equals_a_servers(tiny, views):
    jobs = jobs_on(views[:1], (30, 35), sampling=Sampling(presence_penalty=1.5))
    with stand_in("sglang", tiny("qwen2.5-vl")) as server:
        expected = replies(open_served(server), jobs)
    assert replies(open_runner(tiny("qwen2.5-vl")), jobs) == expected
    assert replies(open_runner(tiny("qwen2.5-vl")), jobs_on(views[:1], (30, 35))) != expected


@pytest.mark.parametrize("constraint", ["suppress_tokens", "bad_words_ids"])
def test_the_checkpoints_constraints_hold(tiny, tmp_path, constraint):
    folder = shutil.copytree(tiny("smolvlm"), tmp_path / "model")
    banned = list(range(20, 250))
    config = json.loads((folder / "generation_config.json").read_text())
    config[constraint] = banned if constraint == "suppress_tokens" else [[token] for token in banned]
    (folder / "generation_config.json").write_text(json.dumps(config | {"_from_model_config": False}))
    expected = PlainLoop(folder).reply(None, "Where?", 8)
    assert expected != PlainLoop(tiny("smolvlm")).reply(None, "Where?", 8)
    assert replies(open_runner(folder), [Job(None, [Generate("m", None, "Where?", 8)])]) == [expected]


@pytest.mark.parametrize(
    ("sampling", "weights"),
    [
        (Sampling(1.0), [8, 4, 2, 1, 1]),
        (Sampling(0.5), [64, 16, 4, 1, 1]),
        (Sampling(1.0, top_k=3), [8, 4, 2]),
        (Sampling(0.5, top_p=0.8), [64, 16]),
        (Sampling(1.0, repetition_penalty=2.0), [8, 1, 2, 1, 1]),  # log(1/4) doubles
    ],
)
def test_tokens_are_drawn_with_their_probabilities(sampling, weights):
    logits = torch.tensor([8, 4, 2, 1, 1]).div(16).log().expand(3000, -1)
    counts = Counter(choose(logits, [Sampler(sampling, seed, [1]) for seed in range(3000)]))
    assert sorted(counts) == list(range(len(weights)))
    expected = [3000 * weight / sum(weights) for weight in weights]
    assert chisquare([counts[token] for token in range(len(weights))], expected).pvalue > 0.001


@pytest.mark.parametrize("top_k", [0, 1, 20, 5000])
@pytest.mark.parametrize("top_p", [1, 0.95, 0.3])
def test_a_seed_draws_what_it_would_from_the_whole_sorted_vocabulary(top_k, top_p):
    """Stored replies are keyed on their seeds. Rows run from flat to peaked, with the ties of half precision and worse."""
    noise = torch.randn(90, 1500, generator=torch.Generator().manual_seed(0))
    logits = (noise * torch.logspace(-1, 1, 90)[:, None]).bfloat16()
    logits[::3], logits[1::9, 100:] = logits[::3].round(), -torch.inf
    scores = (logits.float() - logits.float().amax(-1, keepdim=True)) / 0.7
    scores = TopKLogitsWarper(top_k)(None, scores) if top_k else scores
    scores = TopPLogitsWarper(top_p)(None, scores) if top_p < 1 else scores
    uniform = torch.stack([torch.rand(1500, generator=torch.Generator().manual_seed(seed)) for seed in range(90)])
    samplers = [Sampler(Sampling(0.7, top_p=top_p, top_k=top_k), seed, []) for seed in range(90)]
    assert choose(logits, samplers) == (scores - (-uniform.log()).log()).argmax(-1).tolist()


def test_a_draw_of_zero_still_gives_the_only_token_left(monkeypatch):
    monkeypatch.setattr(Sampler, "fill", lambda self, uniform: uniform.zero_())
    assert choose(torch.tensor([[0.0, 5.0]]), [Sampler(Sampling(1.0, top_k=1), 0, [0])]) == [1]


def test_a_checkpoints_stop_string_ends_the_reply(tiny):
    runner, job = open_runner(tiny("qwen3-vl")), Job(None, [Generate("m", None, "Where?", 30)])
    [whole] = replies(open_runner(tiny("qwen3-vl")), [job])
    stop = next(letter for letter in whole[2:] if letter.isascii() and letter.isalpha())
    runner._model.generation_config.stop_strings, runner._replier._check.is_trusted = [stop], False
    [stopped] = replies(runner, [job])
    assert stop in stopped and whole.startswith(stopped) and stopped != whole


def test_logits_that_are_not_numbers_give_no_token():
    logits = torch.tensor([[0.0, 1.0], [torch.nan, 1.0], [torch.inf, 0.0]])
    assert choose(logits, [Sampler(Sampling(), 0, [0])] * 3) == [1, None, None]


def squeeze(runner, monkeypatch, most_bytes):
    """Holds every step to that memory. Gives a list of how many replies are parked at each."""
    flight, parked = runner._replier._flight, []
    flight.most_bytes, step = most_bytes, flight.step

    def measured_step():
        leaving, pool = step(), flight._pool
        held = sum(each.nbytes for bucket in (*pool._buckets, *pool._recurrent) for each in bucket.tensors.values())
        assert held <= most_bytes or len(pool) < 2
        parked.append(len(flight.parked))
        return leaving

    monkeypatch.setattr(flight, "step", measured_step)
    return parked


@pytest.mark.parametrize(("family", "most_bytes"), [("qwen3-vl", 120_000), ("qwen3.5", 120_000)])
def test_replies_that_outgrow_the_memory_are_parked_and_compute_nothing_twice(
    tiny, views, family, most_bytes, steps, monkeypatch, no_halving, unchecked
):
    jobs = jobs_on(views, (40, 41, 42), sampling=SAMPLED)
    expected = replies(open_runner(tiny(family), batch_tokens=4000), jobs)
    roomy = steps.copy()
    steps.clear()
    parked = squeeze(tight := open_runner(tiny(family), batch_tokens=4000), monkeypatch, most_bytes)
    assert replies(tight, jobs) == expected
    assert max(parked) > 0 and 1 < max(steps) < max(roomy) and sum(steps) == sum(roomy)


def test_a_reply_that_the_host_cannot_take_begins_again(tiny, views, steps, monkeypatch, no_halving, unchecked):
    jobs = jobs_on(views[:2], (40, 41, 42), sampling=SAMPLED)
    expected, needed = replies(open_runner(tiny("qwen3-vl"), batch_tokens=4000), jobs), sum(steps)
    monkeypatch.setattr(generation, "free_host_bytes", lambda: 0)
    parked = squeeze(tight := open_runner(tiny("qwen3-vl"), batch_tokens=4000), monkeypatch, 120_000)
    assert replies(tight, jobs) == expected
    assert not any(parked) and sum(steps) > 2 * needed


def test_parked_replies_outlast_a_step_that_runs_out_of_memory(tiny, views, monkeypatch, warnings, unchecked):
    jobs, step = jobs_on(views[:2], (40, 41, 42), sampling=SAMPLED), Pool.step
    expected = replies(open_runner(tiny("qwen3-vl"), batch_tokens=4000), jobs)
    parked = squeeze(tight := open_runner(tiny("qwen3-vl"), batch_tokens=4000), monkeypatch, 120_000)
    flight, survivors = tight._replier._flight, []

    def failing_once(self, tokens):
        if any(parked) and not survivors:
            survivors.extend(flight.parked)
            raise torch.OutOfMemoryError("CUDA out of memory")
        return step(self, tokens)

    monkeypatch.setattr(Pool, "step", failing_once)
    assert replies(tight, jobs) == expected
    assert survivors and all(reply.end for reply in survivors) and len(warnings) == 1


@pytest.mark.parametrize("family", ["qwen3-vl", "qwen3.5", *quick_and_soak(["gemma4"], ())])
def test_a_reply_gives_back_the_state_of_its_view(tiny, views, family, no_halving, unchecked):
    runner, plain = open_runner(tiny(family)), PlainLoop(tiny(family))
    encoded, score = encoded_images(runner), Score("m", views[0], "Is it?", ("far left",))
    runner.submit(Job(views[0], [Generate("m", views[0], "Where is the cat?", 9)]))
    assert not runner.collect()
    runner._prefiller.prefixes.clear()
    while not runner.collect():
        pass
    result = answer_one(runner, score)
    expected = plain.logprobs(draw(views[0]), score.prompt, result.continuations[0], result.input_tokens)
    assert len(encoded) == 1 and result.logprobs[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("devices", "free", "expected"),
    [(["cuda:0"], 60, 48 - 6.71), (["cuda:0"], 6, 1.5), (["cuda:0", "cuda:1"], 140, 70), (["cpu"], 60, 15)],
)
def test_replies_get_what_a_pass_leaves_of_a_card_and_a_quarter_of_a_host(devices, free, expected):
    model = SimpleNamespace(
        config=Qwen3Config(hidden_size=4096),
        dtype=torch.bfloat16,
        device=torch.device(devices[0]),
        hf_device_map=dict(enumerate(devices)),
    )
    assert _bytes_for_replies(model, free * 1e9, 1) == pytest.approx(expected * 1e9, rel=1e-3)


def test_prompts_wait_for_more_places_than_one(tiny, monkeypatch, unchecked):
    begin, sizes = generation.ContinuousBatch.begin, []
    monkeypatch.setattr(
        generation.ContinuousBatch, "begin", lambda self, new: sizes.append(len(new)) or begin(self, new)
    )
    jobs = [Job(None, [Generate("m", None, f"Where is cat {n}?", 2 + n % 16)]) for n in range(48)]
    replies(open_runner(tiny("qwen3-vl"), batch_tokens=600, batch_replies=16), jobs)
    assert sum(sizes) == 48 and len(sizes) <= 9  # a place comes free at nearly every step


def test_a_step_that_runs_out_of_memory_goes_on_with_fewer(tiny, views, monkeypatch, warnings):
    jobs, step = jobs_on(views, sampling=SAMPLED), Pool.step
    expected = replies(open_runner(tiny("qwen3.5")), jobs)

    def small_card(self, tokens):
        logits = step(self, tokens)  # so that the states are spoilt
        if len(tokens) > 3:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return logits

    monkeypatch.setattr(Pool, "step", small_card)
    warnings.clear()  # of slow kernels
    assert replies(open_runner(tiny("qwen3.5"), batch_tokens=1), jobs) == expected
    assert 1 <= len(warnings) <= 2 and warnings[0].startswith("Out of memory; going on with")


@pytest.mark.parametrize(("host_bytes", "encodings"), [(0, 2), (1 << 30, 1)])
def test_replies_make_way_only_once_for_requests_that_never_fit(tiny, views, monkeypatch, host_bytes, encodings):
    def too_large(*_):
        raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")

    monkeypatch.setattr(safeguards, "score_packed", too_large)
    monkeypatch.setattr(generation, "free_host_bytes", lambda: host_bytes)
    runner, results = open_runner(tiny("qwen3-vl")), []
    encoded = encoded_images(runner)
    runner.submit(Job(views[0], [long := Generate("m", views[0], "Where is the cat?", 20)]))
    for turn in range(36):
        if turn % 4 == 3:
            runner.submit(Job(None, [Score("m", None, f"Is it? {turn % 10}", ("yes",))]))
        results += runner.collect()
    [reply] = [result for result in results if not result.error]
    assert (reply.key, reply.output_tokens) == (long.key, 20) and len(results) == 10
    assert reply.encoder_passes == encodings == len(encoded) - 1  # and once for the check


def test_a_passing_fault_does_not_lower_the_batch_for_good(tiny, views, monkeypatch, steps, unchecked):
    step, faults = Pool.step, [ValueError("once")]

    def failing_once(self, tokens):
        if len(tokens) == 2 and faults:
            raise faults.pop()
        return step(self, tokens)

    monkeypatch.setattr(Pool, "step", failing_once)
    runner = open_runner(tiny("qwen3-vl"), batch_tokens=1)
    answer_all(runner, jobs_on(views[:1], (4, 5)), close=False)
    assert not faults
    answer_all(runner, jobs_on(views, (9, 10)))
    assert max(steps) > 4


@pytest.mark.parametrize("fault", [ValueError("bad"), torch.OutOfMemoryError("CUDA out of memory")])
def test_a_reply_that_breaks_its_step_fails_alone(tiny, views, monkeypatch, fault):
    jobs, step = jobs_on(views, (5, 9)), Pool.step
    expected = replies(open_runner(tiny("qwen3-vl")), jobs)

    def poisoned(self, tokens):
        if any(getattr(reply, "limit", 0) == 10 and len(reply.tokens) > 3 for reply in self.members):
            raise fault
        return step(self, tokens)

    monkeypatch.setattr(Pool, "step", poisoned)
    got = replies(open_runner(tiny("qwen3-vl")), jobs)
    assert got.pop(3).startswith("ValueError: bad" if isinstance(fault, ValueError) else "out of memory on a single")
    assert got == expected[:3] + expected[4:]


def test_a_wrong_step_is_caught_and_replaced(tiny, views, monkeypatch, warnings):
    jobs, add = jobs_on(views[1:2], (6,)), Pool.add
    expected = replies(open_runner(tiny("qwen3-vl")), jobs)

    def with_plain_positions(self, member, state):
        state.next_position = state.length
        add(self, member, state)

    monkeypatch.setattr(Pool, "add", with_plain_positions)
    assert replies(open_runner(tiny("qwen3-vl")), jobs) == expected
    assert len(warnings) == 1 and "differs from the plain one" in warnings[0]


class Unmoved:
    """A model that writes nothing, so that a step only lengthens its members."""

    device, config = "cpu", SimpleNamespace(get_text_config=lambda: SimpleNamespace(_attn_implementation=None))

    def __call__(self, input_ids, **_):
        return SimpleNamespace(logits=input_ids[:, None])


def test_a_pool_keeps_each_members_values_through_any_joins_steps_and_leaves():
    chance, given = random.Random(0), {}
    pool = Pool(Unmoved(), Architecture(False, False, (), False, "cache", nullcontext()))
    for member in range(300):
        length = round(2 ** chance.uniform(0, 9))
        given[member] = torch.full((2, 1, length, 1), torch.nan if member % 3 else float(member))
        pool.add(member, State(length, length, {0: given[member]}))
        while given and chance.random() < (0.3 if member < 150 else 0.7):
            pool.remove(leaver := chance.choice(list(given)))
            del given[leaver]
        if given and chance.random() < 0.7:
            assert pool.step(list(given)).flatten().tolist() == list(given) == pool.members
            assert len(pool._buckets) <= 8
        for clean in (each for each in given if not each % 3):
            held, own = pool._buckets.values_of(clean)[0], given[clean]
            assert held[:, :, : own.shape[2]].equal(own) and not held[:, :, own.shape[2] :].any()


def test_a_state_from_the_host_goes_to_the_pools_own_device():
    pool = Pool(Unmoved(), Architecture(False, False, (), False, "cache", nullcontext()))
    for device in ("meta", "cpu"):
        pool.clear()
        values = torch.ones(2, 1, 3, 1, device=device)
        pool.add(device, State(3, 3, {0: values}, {(1, "conv_states"): values}))
        pool.arrange()
    state = pool.state_of("cpu")
    assert state.pairs[0].is_meta and state.recurrent[1, "conv_states"].is_meta
