import random
import string

import pytest

from seerdb.core.secrets import redacted, redacted_value, secret_settings, secrets_in, without_keys

RANDOM = "Zq81xW0pLm29VbT7cRa4Ke55"


@pytest.fixture(autouse=True)
def _a_key_in_the_environment(monkeypatch):
    monkeypatch.setenv("LAB_API_KEY", "long-s3cr3t")
    monkeypatch.setenv("PGPASSWORD", "p@ss/w0rd")
    monkeypatch.setenv("OPENAI_API_KEYS", "first-k3y,second-k3y")
    monkeypatch.setenv("SORT_KEY", "category_id")
    monkeypatch.setenv("EOS_TOKEN", "<|im_end|>")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("401 for long-s3cr3t", "401 for HIDDEN"),
        (f"bad sk-or-v1-{RANDOM}.", "bad HIDDEN."),
        (f"Incorrect API key provided: {RANDOM}", "Incorrect API key provided: HIDDEN"),
        (
            "no route to https://me:p@ss@host/v1?a=1&api_key=x&b=2",
            "no route to https://me:HIDDEN@host/v1?a=1&api_key=HIDDEN&b=2",
        ),
        ("headers={'Authorization': 'Bearer a b', 'n': 1}", "headers={'Authorization': 'HIDDEN', 'n': 1}"),
        ("p@ss/w0rd p%40ss%2Fw0rd second-k3y", "HIDDEN HIDDEN HIDDEN"),
        (f"https://{RANDOM}@host/x by bob:pw@proxy:8080", "https://HIDDEN@host/x by bob:HIDDEN@proxy:8080"),
        ("sk-1aB-x9Qm_Zr4Lk-p0Tw7Yc", "HIDDEN"),
        ("x-api-key: abc, sent twice", "x-api-key: HIDDEN, sent twice"),
        (f"--set=params.key={RANDOM}", "--set=params.key=HIDDEN"),
    ],
)
def test_a_secret_is_hidden_and_the_rest_stays(text, expected):
    assert redacted(text) == redacted(expected) == expected
    assert not list(secrets_in(expected))


@pytest.mark.parametrize(
    "text",
    [
        "max_tokens=7 params.answer_token=yes monkey=1 key=depth by category_id <|im_end|>",
        "sk-ii-facial-treatment-essence-230ml runs/sk-learn-baseline-v1-2024-final",
        "https://host/a?key=color openai:lab/model@v2",
        "revision=0123456789abcdef0123456789abcdef01234567",
        "eos_token=reserved_special_token_250",
        "https://host:8000/a@b?page=2",
        "task-specific-fine-tuning-of-sk-learn-style-models-on-images",
        "KeyError: 'left'",
    ],
)
def test_harmless_text_stays(text):
    assert redacted(text) == text and not list(secrets_in(text))


def test_names_count_in_settings_and_not_in_prompts_or_replies():
    said = "The sign says password: swordfish"
    settings = {"prompts": {"a": said}, "params": {"password": 1234, "hosts": ["ftp://a:b@c"], "api_key": None}}
    assert redacted_value(settings) == {
        "prompts": {"a": said},
        "params": {"password": "HIDDEN", "hosts": ["ftp://a:HIDDEN@c"], "api_key": None},
    }
    assert without_keys(f"{said} long-s3cr3t") == f"{said} HIDDEN"


def test_settings_that_hold_a_secret_and_those_that_only_seem_to():
    secret = {"dsn": "host=db password=pw", "header": "Authorization: Bearer a1", "proxy": "bob:pw@proxy:8080"}
    secret |= {"auth": ("bob", "pw"), "token": "hunter2"}
    secret |= {"headers": '{"Authorization": "Bearer a1"}', "extra": "{'x-api-key':'a1'}"}
    assert list(secret_settings(secret)) == list(secret)
    assert not list(secret_settings({"api_key": "EMPTY", "token": "<image>", "a": {"token": "yes"}, "auth": "none"}))


def test_a_key_is_found_in_any_surroundings():
    draw = random.Random(0)
    for _ in range(300):
        before, after = ("".join(draw.choices(string.printable, k=draw.randrange(40))) for _ in range(2))
        for secret in ("long-s3cr3t", f" hf_{RANDOM}{RANDOM} "):
            assert secret.strip() not in redacted(before + secret + after) and any(secrets_in(before + secret + after))
