"""vLLM's and SGLang's stand-ins against the local runner, request by request."""

import math
from functools import cache

import pytest

from seerdb.core.errors import InputError
from seerdb.core.requests import Generate, Job, Sampling, Score
from seerdb.evidence import recipes
from tests.support.running import answer_all, answer_one, open_runner, view_of
from tests.support.served import ROUTES, open_served, stand_in
from tests.support.tiny_models import BUILDERS, quick_and_soak

OPTIONS = ("to the left of", "no", "yes", "a", "左 é")
FAMILIES = quick_and_soak(BUILDERS, {"qwen2.5-vl", "qwen3-vl-thinking", "llava-onevision"})
ANY_ROUTE, CHAT_FIRST = quick_and_soak(ROUTES, {"sglang"}), quick_and_soak(ROUTES, {"vllm-chat"})


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    return [view_of(tmp_path_factory.mktemp("images"), size) for size in ((150, 100), (70, 130))]


@pytest.fixture(scope="module")
def jobs(views):
    asks = [(views[0], ["Where is the cat?", "Is it? \n"]), (recipes.several(views), ["Which?"]), (None, ["Where?"])]
    return [
        Job(view, [kind("m", view, prompt, last) for prompt in prompts])
        for kind, last in ((Score, OPTIONS), (Generate, 4))
        for view, prompts in asks
    ]


@pytest.fixture(scope="module")
def local(tiny, jobs):
    return cache(lambda family, **settings: answer_all(open_runner(tiny(family), **settings), jobs))


def assert_alike(served, local):
    assert served.keys() == local.keys()
    for key, ours in served.items():
        assert ours.error is None and local[key].error is None
        for field in ("continuations", "reply", "cut_off", "frame", "input_tokens", "output_tokens"):
            assert getattr(ours, field) == getattr(local[key], field), field
        assert (ours.logprobs or []) == [pytest.approx(tokens, abs=1e-4) for tokens in local[key].logprobs or []]
        assert ours.nll() == pytest.approx(local[key].nll(), abs=1e-4)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("family", FAMILIES)
def test_scores_and_replies_are_the_local_runners(tiny, jobs, local, family, route):
    with stand_in(route, tiny(family)) as server:
        if (family, route) == ("molmo2", "vllm-chat"):
            with pytest.raises(InputError, match=r"have no logits; use .* --enable-scale-out"):
                open_served(server)
        else:
            assert_alike(answer_all(open_served(server), jobs), local(family))
    assert server.bodies[-1][0] == ROUTES[route]


@pytest.mark.parametrize("route", CHAT_FIRST)
@pytest.mark.parametrize(
    "family, settings",
    [
        ("qwen3-vl-thinking", {"thinking": "off", "answer_tokens": "authors", "max_pixels": 10_000}),
        pytest.param("llava-1.5", {"answer_tokens": "authors", "max_pixels": 2000}, marks=pytest.mark.soak),
        *(
            pytest.param(family, {"thinking": thinking}, marks=pytest.mark.soak)
            for family in ("qwen3.5", "gemma4")
            if family in BUILDERS
            for thinking in ("on", "off")
        ),
    ],
)
def test_settings_act_as_they_do_locally(tiny, jobs, local, family, settings, route):
    with stand_in(route, tiny(family)) as server:
        assert_alike(answer_all(open_served(server, **settings), jobs), local(family, **settings))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("family", ["qwen2.5-vl", pytest.param("llava-onevision", marks=pytest.mark.soak)])
def test_images_within_the_text_keep_their_places_or_the_request_fails(tiny, views, family, route):
    both = recipes.several(views)
    requests = [
        Score("m", both, text, OPTIONS[:2]) for text in ("Is <image 2> in <image 1>?", "<image 1> or <image 2>")
    ]
    with stand_in(route, tiny(family)) as server:
        served = answer_all(open_served(server), [Job(both, requests)])
    if (family, route) == ("llava-onevision", "vllm-chat"):  # whose template moves them to the front
        assert all("--enable-scale-out" in result.error for result in served.values())
    else:
        assert_alike(served, answer_all(open_runner(tiny(family)), [Job(both, requests)]))


@pytest.mark.parametrize("route", ROUTES)
def test_sampling_follows_the_request_and_not_the_servers_defaults(tiny, views, route):
    folder, warm = tiny("qwen2.5-vl"), Sampling(1.5, 0.95, 40, 1.0, seed=7)
    draws = [(warm, 0), (warm, 1), (warm._replace(seed=8), 0), (warm._replace(top_k=1), 0), (Sampling(), 0)]
    requests = [Generate("m", views[0], "Where?", 6, sampling, repeat) for sampling, repeat in draws]
    penalties = {"repetition_penalty": 1.9, "presence_penalty": 1.5}
    leaky = {"temperature": 0.7, "top_k": 2, "top_p": 0.3, "min_p": 0.1, **penalties}
    replies = []
    for defaults in ({}, leaky):
        option = "preferred_sampling_params" if route == "sglang" else "generation_config"
        with stand_in(route, folder, **{option: defaults}) as server:
            results = answer_all(open_served(server), [Job(views[0], requests)])
        replies.append([results[request.key].reply for request in requests])
    assert replies[0] == replies[1] and None not in replies[0]
    assert len(set(replies[0][:4])) == 4 and replies[0][3] == replies[0][4]


@pytest.mark.parametrize("route", ANY_ROUTE)
def test_a_reply_ends_at_the_checkpoints_stop_token_which_it_does_not_hold(tiny, views, route):
    with stand_in(route, tiny("smolvlm")) as server:
        whole = answer_one(open_served(server), Generate("m", views[0], "Where?", 8))
        engine, generate = server.engine, server.engine.generate
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(engine, "generate", lambda *a, **k: [*generate(*a, **k)[:3], engine.tokenizer.eos_token_id])
            ended = answer_one(open_served(server), Generate("m", views[0], "Where?", 8))
    assert (whole.cut_off, whole.output_tokens, ended.cut_off, ended.output_tokens) == (True, 8, False, 3)
    assert engine.tokenizer.eos_token not in ended.reply


@pytest.mark.parametrize("route", ANY_ROUTE)
def test_what_a_short_context_cuts_off_fails_and_is_not_the_models_answer(tiny, route):
    requests = [
        Generate("m", None, "Where?", 500),
        Score("m", None, "cat? " * 200, OPTIONS),
        Score("m", None, "<image>", OPTIONS),
    ]
    with stand_in(route, tiny("smolvlm"), context=70) as server:
        results = answer_all(open_served(server), [Job(None, requests)])
    cut, long, control = (results[request.key].error for request in requests)
    assert "cut the reply off before its limit of 500" in cut
    assert "the server's context holds 70" in long and "control token" in control


@pytest.mark.soak
@pytest.mark.parametrize("route", ROUTES)
def test_an_option_that_would_merge_with_the_prompt_keeps_its_own_tokens(tiny, views, route):
    request = Score("m", views[0], "Where?", ("\nleft",))  # the prompt ends in a newline, and two are one token
    with stand_in(route, tiny("gemma3")) as server:
        served = answer_one(open_served(server), request)
    if route == "vllm-chat":
        assert "merges with the prompt's end" in served.error
    else:
        assert_alike({0: served}, {0: answer_one(open_runner(tiny("gemma3")), request)})


def test_a_reply_that_the_servers_own_limit_cuts_off_fails(tiny):
    with stand_in("vllm-chat", tiny("smolvlm"), generation_config={"max_new_tokens": 2}) as server:
        assert "no limit of its own" in answer_one(open_served(server), Generate("m", None, "Where?", 8)).error


def test_options_of_one_token_share_a_pass_and_longer_ones_read_the_cache(tiny, views):
    request = Score("m", views[0], "Where?", ("a", "b", "to the left of"))
    with stand_in("vllm-tokens", tiny("qwen2.5-vl")) as server:
        runner = open_served(server, answer_tokens="option")
        server.bodies.clear()
        result = answer_one(runner, request)
    singles, longer = (body["sampling_params"] for _, body in server.bodies)
    assert len(set(singles["logprob_token_ids"])) == 2
    assert (longer["prompt_logprob_start"], longer["skip_reading_prefix_cache"]) == (result.input_tokens - 1, False)


@pytest.mark.parametrize("family", ["qwen2.5-vl", pytest.param("molmo2", marks=pytest.mark.soak)])
def test_a_release_that_cannot_skip_a_prompts_logprobs_is_still_sent_tokens(tiny, jobs, local, family):
    with stand_in("vllm-tokens", tiny(family), version="0.32.0") as server:
        assert_alike(answer_all(open_served(server), jobs), local(family))
    assert server.bodies[-1][0] == ROUTES["vllm-tokens"]


@pytest.mark.parametrize("route, older", [("vllm-tokens", {"version": "0.11.0"}), ("sglang", {"is_old": True})])
def test_a_release_that_ignores_newer_fields_gives_the_same_answers(tiny, jobs, local, route, older):
    with stand_in(route, tiny("qwen2.5-vl"), **older) as server:
        assert_alike(answer_all(open_served(server), jobs), local("qwen2.5-vl"))


@pytest.mark.parametrize("route", CHAT_FIRST)
def test_a_view_that_the_server_resizes_again_fails_with_the_remedy(tiny, views, route):
    with stand_in(route, tiny("qwen3-vl-thinking")) as server:  # rounded down, the view is below the processor's least
        result = answer_one(open_served(server, max_pixels=6500), Score("m", views[1], "Where?", OPTIONS))
    assert result.logprobs is None and "other tokens of the prompt" in result.error
    assert "max_pixels well between the processor's limits, 4,096 and 40,000" in result.error


@pytest.mark.parametrize("route", ANY_ROUTE)
def test_an_adapter_is_asked_for_by_name_and_not_its_base(tiny, views, route):
    request, tuned = Score("m", views[0], "Where?", OPTIONS[:2]), tiny("smolvlm", 1)
    with stand_in(route, tiny("smolvlm"), adapters={"tuned": tuned}) as server:
        served = answer_one(open_served(server, "tuned", checkpoint=str(tuned)), request)
        of_base = answer_one(open_served(server), request)
    assert_alike({0: served}, {0: answer_one(open_runner(tuned), request)})
    assert not math.isclose(served.nll()[0], of_base.nll()[0], abs_tol=1e-2)
