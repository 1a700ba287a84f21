import pytest

from jsedd.data.tokenizers import ByteTokenizer
from jsedd.inference.prompts import encode_prompt
from jsedd.training.design import design
from tests.support import micro_settings

BLUEPRINT = design(micro_settings({"data.length": 8}), [1] * 257, None)


def shown(prompt, length=None):
    tokens, free, _ = encode_prompt(prompt, ByteTokenizer(), length, BLUEPRINT)
    return "".join("_" if gap else chr(token) for token, gap in zip(tokens, free, strict=True))


@pytest.mark.parametrize(
    ("prompt", "length", "expected"),
    [
        ("", None, "________"),
        ("ab", None, "ab______"),
        ("ab", 3, "ab_"),
        ("a{2}b", None, "a__b"),
        ("a{2}b", 6, "a__b__"),
        ("{1}{2}", None, "___"),
        ("a{0}b", None, "ab"),
        ("{{2}}", None, "{2}_____"),
        ("{{{2}}}", None, "{__}"),
        ("a", 10, "a_________"),
        ("a{8}b", None, "a________b"),
        ("a}", None, "a}______"),
        ("[MASK]", None, "[MASK]__"),
    ],
)
def test_gaps_prefixes_and_braces(prompt, length, expected):
    assert shown(prompt, length) == expected


@pytest.mark.parametrize(
    ("prompt", "length", "phrase"),
    [
        ("123456789", None, "9 tokens"),
        ("a{99999999999}", None, "100,000,000,000 tokens"),
        ("a{3}", 3, "takes 4"),
        ("a", 2**20 + 1, "at most 1,048,576"),
        ("a{", None, "{{"),
        ("{-1}", None, "{20}"),
        ("{name}", None, "{20}"),
    ],
)
def test_a_bad_prompt_is_refused(refused, prompt, length, phrase):
    with refused(phrase):
        shown(prompt, length)
