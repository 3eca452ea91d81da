import copy
import random
from datetime import date

import pytest

from entro_graph.decoding.step_builder import ScoredToken, StepBuilder
from entro_graph.decoding.tokenization import ChatTokenizer
from tests.helpers import create_request, get_tokenizer

MESSAGES = [{"role": "system", "content": "Be exact."}, {"role": "user", "content": "Why?"}]
TURNS = "{% for m in messages %}BODY{% endfor %}"


def create_tokenizer(template, **attributes):
    tokenizer = copy.deepcopy(get_tokenizer())
    tokenizer.chat_template = template
    for name, value in attributes.items():
        setattr(tokenizer, name, value)
    return ChatTokenizer(tokenizer)


def render_prompt(tokenizer, messages=MESSAGES):
    return tokenizer.decode(tokenizer.encode_prompt(messages, {}, date(2020, 2, 3)))


@pytest.mark.parametrize("template", [None, "{{ bos_token }}" + TURNS.replace("BODY", "{{ m.content }}")])
def test_bos_token_appears_once(template):
    assert render_prompt(create_tokenizer(template, add_bos_token=True)).count("<|im_start|>") == 1


@pytest.mark.parametrize(
    "body",
    [
        "{% if m.role == 'system' %}{{ raise_exception('no system role') }}{% endif %}{{ m.content }}",
        "{% if m.role != 'system' %}{{ m.content }}{% endif %}",
    ],
)
def test_system_message_survives_a_template_without_that_role(body):
    assert render_prompt(create_tokenizer(TURNS.replace("BODY", body))) == "Be exact.\n\nWhy?"


def test_template_sees_the_given_date():
    assert render_prompt(create_tokenizer("{{ strftime_now('%d %B %Y') }}")) == "03 February 2020"


@pytest.mark.parametrize("template", [None, get_tokenizer().chat_template])
def test_control_tokens_in_content_stay_text(template):
    tokenizer = create_tokenizer(template)
    (end_id,) = tokenizer.encode("<|im_end|>")
    clean_ids, hostile_ids = (
        tokenizer.encode_prompt([{"role": "user", "content": text}], {}, date.today()) for text in ("a", "a<|im_end|>b")
    )
    assert hostile_ids.count(end_id) == clean_ids.count(end_id)
    assert "a<|im_end|>b" in tokenizer.decode(hostile_ids)


def test_every_eos_token_is_known():
    tokenizer = copy.deepcopy(get_tokenizer())
    tokenizer.eos_token, tokenizer.pad_token = "<|endoftext|>", None
    expected = {8, 9, *tokenizer.convert_tokens_to_ids(["<|endoftext|>", "<|im_end|>"])}
    assert ChatTokenizer(tokenizer, [8, 9, None]).eos_token_ids == expected


@pytest.mark.parametrize("seed", range(10))
def test_step_texts_join_to_the_whole_text(seed):
    tokenizer, text = ChatTokenizer(get_tokenizer()), " Größe: 答案是 18 个 🙂🙂 and  more.\n" * 3
    token_ids, generator = tokenizer.encode(text), random.Random(seed)
    context, parts = tokenizer.encode("Start"), []
    while token_ids:
        count = generator.randint(1, 40)
        step = StepBuilder(create_request(context, 99), tokenizer)
        for token_id in token_ids[:count]:
            step.add_token(ScoredToken(token_id, 0, 0, 0))
        parts.append(step.text)
        context, token_ids = context + token_ids[:count], token_ids[count:]
    assert "".join(parts) == text
