"""Tokenizers: round trips, special tokens, unseen characters and stored copies."""

import io
import json

import numpy as np
import pytest
import sentencepiece

from jsedd.data import subwords
from jsedd.data.corpus import tokenize
from jsedd.data.embedded import embedded_text
from jsedd.data.sources import Source
from jsedd.data.subwords import train_sentencepiece
from jsedd.data.tokenizers import ByteTokenizer, CharTokenizer, IdTokenizer, load_tokenizer, named_tokenizer
from jsedd.errors import InputError

PROSE = embedded_text()[:20_000]
SPECIAL = "a <|endoftext|> </s> <s> <unk> <pad> <0x41> [SEP] [MASK] <extra_id_0> b"
AWKWARD = ["", " ", "  two  spaces \n\n\ttab\r\n", "吾輩は猫である👩‍🔬", "ﬁ e\u0301 é\xa0\ufeff\0", "▁a ▁▁b▁", SPECIAL]


@pytest.fixture(scope="module")
def lossless():
    return {
        "char": CharTokenizer("".join(AWKWARD), separated=True),
        "byte": ByteTokenizer(),
        "sentencepiece": train_sentencepiece([PROSE], 500),
    }


@pytest.fixture(params=["char", "byte", "sentencepiece"])
def tokenizer(request, lossless):
    return lossless[request.param]


@pytest.fixture
def foreign_model(write):
    """A SentencePiece file with the library's defaults, which add a space, normalise and know no bytes."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(PROSE.splitlines()), model_writer=model, vocab_size=200, num_threads=1, minloglevel=2
    )
    return write("foreign.model", model.getvalue())


@pytest.fixture(params=["BPE", "Unigram"])
def json_file(request, write):
    """A tokenizer.json of single characters, whose truncation must be ignored."""
    vocab = {character: id_ for id_, character in enumerate(sorted(set(SPECIAL)))}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    content = {
        "version": "1.0",
        "truncation": {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0},
        "added_tokens": [{"id": len(vocab), "content": "<|endoftext|>", "special": True, **flags}],
        "decoder": {"type": "Fuse"},
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    }
    if request.param == "Unigram":
        content["model"] = {
            "type": "Unigram",
            "unk_id": 0,
            "vocab": [[piece, -1.0] for piece in [*vocab, "<|endoftext|>"]],
        }
    return write("given/tokenizer.json", json.dumps(content))


@pytest.mark.parametrize("text", AWKWARD)
def test_text_comes_back_exactly_and_holds_no_special_token(tokenizer, text):
    ids = tokenizer.encode(text)
    assert ids.dtype == np.int32
    assert tokenizer.end_of_text not in ids
    assert tokenizer.decode(ids) == text


def test_a_stored_tokenizer_is_the_same(tokenizer, tmp_path):
    tokenizer.save(tmp_path)
    for copy in (load_tokenizer(tmp_path), named_tokenizer(str(tmp_path))):
        assert (copy.vocab_size, copy.end_of_text) == (tokenizer.vocab_size, tokenizer.end_of_text)
        assert copy.encode(SPECIAL).tolist() == tokenizer.encode(SPECIAL).tolist()


def test_any_ids_in_range_decode(tokenizer):
    assert tokenizer.decode(np.random.default_rng(0).permutation(tokenizer.vocab_size)).encode()
    assert tokenizer.decode([*tokenizer.encode("a"), tokenizer.end_of_text, *tokenizer.encode("b")]) == "a\nb"


def test_ids_out_of_range_and_stray_bytes_are_refused(tokenizer, refused):
    for id_ in (-1, tokenizer.vocab_size):
        with refused(f"token id {id_} is out of range", f"0 to {tokenizer.vocab_size - 1}"):
            tokenizer.decode([0, id_])
    with refused("stray byte", "UTF-8"):
        tokenizer.encode("caf\udce9")


@pytest.mark.parametrize(("character", "code"), [("\n", "U+000A"), ("b", "U+0062"), ("猫", "U+732B")])
def test_an_unseen_character_is_named(write, refused, character, code):
    with refused(repr(character), code, "data.tokenizer=byte"):
        CharTokenizer("ac").encode(f"a{character}c")
    path = write("a.jsonl", '{"text": "a"}\n' + json.dumps({"text": f"a{character}"}))
    with refused("a.jsonl, line 2:", code):
        tokenize(Source(path), CharTokenizer("ac"))


def test_ids_as_text(refused):
    assert IdTokenizer(10).decode([3, 1]) == "3 1"
    with refused("token id 10 is out of range", "0 to 9"):
        IdTokenizer(10).encode("3 10")
    with refused("'cat' is not a token id", "give integers"):
        IdTokenizer(10).encode("cat")


def test_sentencepiece_is_reproducible_and_compresses(lossless):
    tokenizer = train_sentencepiece([PROSE], 500)
    assert tokenizer.model == lossless["sentencepiece"].model
    assert tokenizer.vocab_size == 500
    assert len(tokenizer.encode(PROSE)) < 0.5 * len(PROSE)


@pytest.mark.parametrize(
    "text", ["a", "ACGT" * 3000, "]^-\\\n", "▁\t", "".join(map(chr, range(0x4E00, 0x5200)))], ids=len
)
def test_sentencepiece_learns_from_any_text(text):
    tokenizer = train_sentencepiece([text], 300)
    assert tokenizer.vocab_size <= 300
    assert tokenizer.decode(tokenizer.encode(text)) == text


def test_sentencepiece_learns_from_a_bounded_sample_of_the_whole(monkeypatch):
    monkeypatch.setattr(subwords, "SAMPLE", 500)
    sample = subwords._sample(f"{index:05}" for index in range(10_000))
    assert 250 <= len("".join(sample)) <= 500
    assert int(sample[0]) < 500 < 9500 < int(sample[-1])


def test_too_small_a_vocabulary_is_refused(refused):
    with refused("data.vocab_size is 100", "266 or more"):
        train_sentencepiece([PROSE], 100)


def test_a_given_sentencepiece_model(foreign_model, write):
    tokenizer = named_tokenizer(foreign_model)
    text = " ".join(["the value of the object"] * 6000)  # Long enough to be tokenised in pieces.
    tokens = tokenize(Source(write("a.txt", text)), tokenizer)
    assert tokens.ids.tolist() == sentencepiece.SentencePieceProcessor(model_file=foreign_model).encode(text)
    assert tokens.num_bytes == len(text)
    assert tokenizer.end_of_text not in tokenizer.encode(SPECIAL)


def test_lost_text_is_shown_once_and_has_no_byte_count(foreign_model, write, capsys):
    tokens = tokenize(Source(write("a.csv", "text\nthe 猫\nthe 犬\n")), named_tokenizer(foreign_model))
    assert tokens.num_bytes is None
    assert capsys.readouterr().err.count("loses text ('the 猫'") == 1


def test_a_given_tokenizer_json(json_file, tmp_path):
    named_tokenizer(json_file).save(tmp_path / "saved")
    for name in (json_file, tmp_path / "given", tmp_path / "saved"):
        tokenizer = named_tokenizer(str(name))
        assert tokenizer.end_of_text == tokenizer.vocab_size - 1
        assert len(tokenizer.encode(SPECIAL)) == len(SPECIAL)
        assert tokenizer.decode(tokenizer.encode(SPECIAL)) == SPECIAL


@pytest.mark.parametrize("name", ["a.model", "a.json"])
@pytest.mark.parametrize("content", [b"", b"{}", b"\xff\x00 no model"])
def test_a_file_that_is_no_tokenizer_is_refused(write, refused, name, content):
    with refused(name, "is not a tokenizer", "give an intact"):
        named_tokenizer(write(name, content))


@pytest.mark.parametrize(
    ("name", "phrase"),
    [("bytes", "did you mean 'byte'?"), ("missing.model", "does not exist"), ("char", "made from a corpus")],
)
def test_a_bad_name_is_refused(refused, name, phrase):
    with refused(name, phrase):
        named_tokenizer(name)


def test_a_hub_error_is_reported_as_itself(fake_hub, refused):
    def download(*args):
        raise FileNotFoundError("not in the cache") from ConnectionError("no route\nto host")

    fake_hub(download)
    with refused("owner/name", "ConnectionError: no route to host", "check the id"):
        named_tokenizer("owner/name")


def from_hub(name):
    try:
        return named_tokenizer(name)
    except InputError as error:
        if "cannot fetch" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "vocab_size", "end_of_text", "hello"),
    [
        ("openai-community/gpt2", 50257, 50256, [15496, 995]),
        ("google-t5/t5-small", 32100, 1, [8774, 296]),
        ("google-bert/bert-base-uncased", 30522, 102, [7592, 2088]),
    ],
)
def test_hub_tokenizers(write, name, vocab_size, end_of_text, hello):
    tokenizer = from_hub(name)
    assert (tokenizer.vocab_size, tokenizer.end_of_text) == (vocab_size, end_of_text)
    assert tokenizer.encode("Hello world").tolist() == hello
    assert end_of_text not in tokenizer.encode(SPECIAL)
    pieced = tokenize(Source(write("a.txt", embedded_text())), tokenizer)
    assert np.array_equal(pieced.ids, tokenizer.encode(embedded_text()))


@pytest.mark.slow
def test_gpt2_loses_nothing():
    tokenizer = from_hub("openai-community/gpt2")
    assert [tokenizer.decode(tokenizer.encode(text)) for text in AWKWARD] == AWKWARD
