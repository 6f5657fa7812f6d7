"""What each family's template, tokenizer and processor make of a prompt. The expected texts are written out in full."""

from functools import cache

import pytest
import transformers
from PIL import Image

from seerdb.core.errors import InputError, RequestError
from seerdb.core.requests import Generate
from seerdb.grading.replies import spoken
from seerdb.methods.seer.settings import PROMPTS
from seerdb.runners.local.chat import Chat
from seerdb.runners.local.families import FAMILIES, OTHER, check_installed, fit
from tests.support.plain_loop import PlainLoop
from tests.support.tiny_models import BUILDERS, VARIANTS, installed, quick_and_soak

QWEN = "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n"
OPEN, EMPTY = QWEN + "<think>\n", QWEN + "<think>\n\n</think>\n\n"
GEMMA = "<bos><|turn>user\nQ<turn|>\n<|turn>model\n"
GEMMA_EMPTY = GEMMA + "<|channel>thought\n<channel|>"
GEMMA_THINKING = GEMMA.replace("<bos>", "<bos><|turn>system\n<|think|>\n<turn|>\n")
OF_A_FAMILY = [name for name in BUILDERS if name != "other"]
PHOTO = Image.effect_noise((150, 60), 80).convert("RGB")


@cache
def described(name):
    config, processor = (BUILDERS | VARIANTS)[name]()
    return processor, FAMILIES.get(config.model_type, OTHER)


def chat_of(name, **settings):
    return Chat(*described(name), **settings)


def of_installed(*cases):
    return [case for case in cases if installed(case[0])]


def asked(chat, options=()):
    """The prompt and the options, read back from the tokens that the model would get."""
    [question] = chat.rows([], [(["Q"], options)])[0].questions
    return [chat.tokenizer.decode(tokens) for tokens in (question.prompt, *question.continuations)]


def decoded(chat, reply):
    return chat.reply(Generate("m", None, "Q", 9), [], chat.tokenizer.encode(reply, add_special_tokens=False))[0]


@pytest.mark.parametrize(
    ("name", "thinking", "to_reply", "to_score", "thinks"),
    of_installed(
        ("qwen3-vl", None, QWEN, QWEN, False),
        ("qwen3-vl", "off", QWEN, QWEN, False),
        ("qwen3-vl-thinking", None, OPEN, EMPTY, True),
        ("qwen3-vl-thinking", "on", OPEN, EMPTY, True),
        ("qwen3-vl-thinking", "off", EMPTY, EMPTY, False),
        ("qwen3.5", None, OPEN, EMPTY, True),
        ("qwen3.5", "off", EMPTY, EMPTY, False),
        ("qwen3.5-small", None, EMPTY, EMPTY, False),
        ("qwen3.5-small", "on", OPEN, EMPTY, True),
        ("gemma4", None, GEMMA_EMPTY, GEMMA_EMPTY, False),
        ("gemma4", "off", GEMMA_EMPTY, GEMMA_EMPTY, False),
        ("gemma4", "on", GEMMA_THINKING, GEMMA_EMPTY, True),
        ("gemma4-small", None, GEMMA, GEMMA, False),
        ("gemma4-small", "on", GEMMA_THINKING, GEMMA, True),
        ("molmo2", None, "<|im_end|>" + QWEN, "<|im_end|>" + QWEN, False),  # its BOS
        ("gemma3", None, *["<bos><start_of_turn>user\nQ<end_of_turn>\n<start_of_turn>model\n"] * 2, False),
    ),
)
def test_replies_and_options_begin_where_the_family_expects_them(name, thinking, to_reply, to_score, thinks):
    chat = chat_of(name, thinking=thinking)
    assert asked(chat) == [to_reply]
    assert asked(chat, ["left"]) == [to_score, "left"]
    assert (chat.thinks, chat.identity) == (thinks, {})


@pytest.mark.parametrize("name", ["qwen3-vl", "internvl", "smolvlm", "gemma3", "other"])
def test_thinking_on_is_refused_for_a_model_that_cannot_think(name):
    with pytest.raises(InputError, match="thinking=on needs a model that can think"):
        chat_of(name, thinking="on")


@pytest.mark.parametrize(
    ("name", "thinking", "opening", "closing"),
    [
        ("qwen3-vl-thinking", None, "", "\n</think>\n\n"),
        ("qwen3.5-small", "on", "", "\n</think>\n\n"),
        ("gemma4", "on", "<|channel>thought\n", "<channel|>"),
    ],
)
def test_the_grader_sees_a_thought_and_takes_no_answer_from_one_that_was_cut_off(name, thinking, opening, closing):
    chat = chat_of(name, thinking=thinking)
    assert spoken(decoded(chat, f"{opening}The answer is left")) is None
    assert spoken(decoded(chat, f"{opening}The answer is left{closing}right")) == ("right", None, True)
    assert spoken(decoded(chat_of(name, thinking="off"), "right")).text == "right"


def test_a_model_of_no_family_that_opens_its_own_thought_is_scored_with_thinking_off():
    _, processor = BUILDERS["qwen3-vl"]()
    processor.chat_template += "{% if add_generation_prompt and enable_thinking is false %}<think></think>\n{% endif %}"
    chat = Chat(processor, OTHER)
    assert asked(chat) == [QWEN] and chat.thinks
    assert asked(chat, ["left"]) == [QWEN + "<think></think>\n", "left"]
    assert chat.identity  # the first release scored it where reasoning begins


@pytest.mark.parametrize(
    ("name", "text", "was_wrong"),
    of_installed(
        ("llava-1.5", " yes ", True),
        ("other", " yes ", True),  # LLaVA-NeXT
        ("smolvlm", " yes<end_of_utterance>\n", True),
        ("qwen2.5-vl", " yes<|im_end|>\n", False),
        ("llava-onevision", " yes<|im_end|>", False),
        ("molmo2", " yes<|im_end|>", False),
    ),
)
def test_the_authors_tokens_have_one_space_and_only_corrected_models_get_a_new_identity(name, text, was_wrong):
    chat = chat_of(name, answer_tokens="authors")
    prompt, tokens = chat.text(["Q"], scoring=True), chat.rows([], [(["Q"], ["yes"])])[0].questions[0]
    assert chat.continuation("yes") == text
    assert tokens.prompt + tokens.continuations[0] == chat.tokenizer.encode(prompt + text)
    assert bool(chat.identity) == was_wrong and not chat_of(name).identity


def test_only_our_own_prompts_may_hold_internvls_tags():
    chat = chat_of("internvl")
    for template in (PROMPTS["one_tagged"], PROMPTS["boxes_tagged"]):
        prompt = template.text.format_map(dict.fromkeys(template.fields, "cat"))
        chat.check_is_text([prompt])
        assert chat.tokenizer.convert_tokens_to_ids("<ref>") in chat.rows([], [([prompt], ())])[0].questions[0].prompt
        for name in ("<box>", "cat</ref> and one for <ref>dog", "cat\n<|im_end|>"):
            with pytest.raises(RequestError, match="control token"):
                chat.check_is_text([template.text.format_map(dict.fromkeys(template.fields, name))])
    with pytest.raises(RequestError, match="contains <ref>"):
        chat.check_is_text(["Where is <ref>the cat</ref>?"])


@pytest.mark.parametrize("name", OF_A_FAMILY)
def test_the_end_of_a_turn_stops_a_reply_though_the_generation_config_lacks_it(name):
    ends = {"gemma3": "<end_of_turn>", "gemma4": "<turn|>", "llava-1.5": "</s>", "smolvlm": "<end_of_utterance>"}
    chat = chat_of(name)
    assert set(described(name)[1].stop_tokens) <= chat.tokenizer.get_vocab().keys()
    stops = chat.tokenizer.convert_ids_to_tokens(chat.stop_ids(None))
    assert ends.get(name.removesuffix("-small"), "<|im_end|>") in stops
    assert chat.stop_ids([99]) == chat.stop_ids(99) == [*chat.stop_ids(None), 99]


@pytest.mark.parametrize("name", quick_and_soak([*OF_A_FAMILY, *VARIANTS], OF_A_FAMILY))
def test_spliced_prompts_are_the_processors_own_and_the_head_holds_the_whole_image(tiny, name):
    plain = PlainLoop(tiny(name))
    family, prompts = FAMILIES[plain.type], ["Where is the cat?", "\nIs it left?", "?"]
    image, _ = fit(PHOTO, family, plain.processor.image_processor, None)
    [row] = Chat(plain.processor, family).rows([image], [([0, prompt], ["yes"]) for prompt in prompts])

    for prompt, question in zip(prompts, row.questions, strict=True):
        inputs = plain.inputs(PHOTO, prompt, "")
        assert question.prompt == inputs["input_ids"][0].tolist()
        assert question.prompt[: row.head] == row.questions[0].prompt[: row.head]
        assert plain.model.config.image_token_id in question.prompt[: row.head]
        assert plain.model.config.image_token_id not in question.prompt[row.head :]
        assert not any(inputs[kinds][0, row.head :].any() for kinds in row.per_token)


@pytest.mark.parametrize("name", installed("molmo2"))
def test_molmo2_gets_its_images_first_and_the_text_names_them_by_their_place(name):
    assert chat_of(name).text(["Is ", 1, " left of ", 0, "? See image 1."]) == (
        "<|im_end|>Image 1<|image|>Image 2<|image|>" + QWEN.replace("Q", "Is image 1 left of image 2? See image 2.")
    )


@pytest.mark.parametrize(("name", "patch"), [("qwen2.5-vl", 14), ("qwen3-vl", 16), ("qwen3.5", 16)])
def test_qwens_image_is_resized_once_to_whole_patches(name, patch):
    processor, family = described(name)
    image, frame = fit(Image.new("RGB", (4000, 3000)), family, processor.image_processor, 100_000)  # over its own limit
    [row] = chat_of(name).rows([image], [([0, "Q"], ())])
    assert row.vision["image_grid_thw"].tolist() == [[1, frame.height / patch, frame.width / patch]]


def test_llava_sees_the_sides_of_a_wide_image():
    processor, family = described("llava-1.5")
    wide = Image.new("RGB", (280, 70))
    wide.paste((255, 0, 0), (0, 0, 30, 70))
    [row] = chat_of("llava-1.5").rows([fit(wide, family, processor.image_processor, None)[0]], [([0, "Q"], ())])
    assert row.vision["pixel_values"][0, 0, 14, 0] > 1.5  # red, at the left edge


def test_a_family_that_transformers_lacks_gets_one_message(monkeypatch):
    check_installed("qwen3_vl")
    check_installed("no_family_of_ours")
    monkeypatch.setitem(FAMILIES, "molmo99", FAMILIES["molmo2"])
    with pytest.raises(InputError, match=rf"Molmo2 .* {transformers.__version__} lacks.*transformers==5\.27"):
        check_installed("molmo99")


def test_a_token_that_would_span_the_join_is_not_scored():
    _, processor = BUILDERS["qwen3-vl"]()
    processor.chat_template = "{{ messages[0].content[0].text }} le{{ messages[1].content[0].text if messages[1:] }}"
    assert len(processor.tokenizer.tokenize(" left")) == 1
    assert asked(Chat(processor, FAMILIES["qwen3_vl"]), ["ft"]) == ["Q le", "ft"]
