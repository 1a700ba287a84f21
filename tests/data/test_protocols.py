import json

import numpy as np
import pytest

from jsedd.data.corpus import build_corpus, open_corpus, tokenize
from jsedd.data.protocols import PROTOCOLS
from jsedd.data.sources import Source
from jsedd.data.tokenizers import ByteTokenizer, named_tokenizer
from jsedd.errors import InputError


@pytest.mark.parametrize(
    ("name", "line", "expected"),
    [
        ("ptb", " N firms ' N N N\\/N is n't # N <unk> 's \n", "N firms' 1 1 N/N isn't #1 ?'s"),
        ("wikitext", " = = A ( b ) = = \n", " == A (b) ==\n"),
        ("wikitext", ' " 1 @,@ 000 ° C " , Jo \'s N N . \n', ' "1,000°C", Jo\'s 1 N.\n'),
        ("wikitext", " a ( b [ c ] \n", " a ( b [c]\n"),
        ("wikitext", " \n", ""),
        ("lambada", " “Go,” ‘he’ said. \n", '\n"Go," ‘he’ said.'),
        ("lm1b", "Jo 's ' a / b ' ( £ 5 ) , at http : / / x .\n", "Jo's 'a/b' (£5), at http://x."),
        ("openwebtext", " as it is , \n", " as it is , "),
    ],
)
def test_a_line_is_detokenised(write, name, line, expected):
    pieces = Source(write("a.txt", line + "more"), protocol=f"sedd-{name}").pieces()
    assert next(pieces).text == expected


@pytest.mark.parametrize("name", PROTOCOLS)
def test_a_row_of_unclosed_marks_or_spaces_is_not_searched_again_and_again(name):
    """A quadratic rule would take hours."""
    for row in ("(" * 2**19, "[ " * 2**18, "(" + " " * 2**19, "' " + "a " * 2**18, " " + "a" * 2**19):
        assert "".join(PROTOCOLS[name].detokenize(row).split()) == "".join(row.split())


def test_rows_are_packed_in_groups_that_drop_their_remainder(write):
    rows = ["" if i % 7 == 0 else f"row {i}" for i in range(2500)]
    rows[1200] = "long " * 30_000
    path = write("a.jsonl", "".join(json.dumps({"text": row}) + "\n" for row in rows))
    groups = [[id_ for row in rows[i : i + 1000] for id_ in [*row.encode(), 256]] for i in (0, 1000, 2000)]
    expected = np.concatenate([np.reshape(group[: len(group) // 97 * 97], (-1, 97)) for group in groups])
    tokens = tokenize(Source(path, protocol="sedd-openwebtext"), ByteTokenizer(), 97)
    np.testing.assert_array_equal(tokens.ids, expected)
    assert tokens.num_bytes is None


def test_a_corpus_holds_out_whole_blocks(write, tmp_path):
    source = Source(write("a.txt", " abc \n" * 100), protocol="sedd-ptb")
    build_corpus(tmp_path / "data", source, None, tokenizer="char", vocab_size=0, length=8, valid_fraction=0.1)
    corpus = open_corpus(tmp_path / "data")
    assert (corpus.train.ids.shape, corpus.valid.ids.shape) == ((45, 8), (5, 8))
    assert corpus.tokenizer.decode(corpus.valid.ids[0]) == "abc\nabc\n"


def test_what_a_protocol_cannot_take_is_refused(write, tmp_path):
    np.save(tmp_path / "a.npy", np.arange(9))
    with pytest.raises(InputError, match="did you mean 'sedd-ptb'"):
        Source("a.txt", protocol="sed-ptb")
    with pytest.raises(InputError, match=r"too short for sedd-ptb.* block of 1,024"):
        tokenize(Source(write("a.txt", "a few words\n"), protocol="sedd-ptb"), ByteTokenizer())
    with pytest.raises(InputError, match="holds token ids"):
        tokenize(Source(str(tmp_path / "a.npy"), protocol="sedd-ptb"), ByteTokenizer())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "name", "blocks"),
    [("ptb/test.txt", "ptb", 86), ("wikitext2_raw/test.txt", "wikitext", 267), ("lambada_test.jsonl", "lambada", 415)],
)
def test_the_papers_test_sets_have_its_number_of_blocks(shared, file, name, blocks):
    source = Source(str(shared / "data" / file), protocol=f"sedd-{name}")
    assert tokenize(source, named_tokenizer("openai-community/gpt2")).ids.shape == (blocks, 1024)


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.jsonl", '{"q": "Why?", "a": " So."}\n{"q": "", "a": "Alone"}\n'), ("a.csv", "q,a\nWhy?, So.\n,Alone\n")],
)
def test_a_prompt_comes_first_in_its_document(write, name, content):
    path = write(name, content)
    pieces = [(piece.text, piece.first, piece.prompt) for piece in Source(path, prompt_field="q").pieces()]
    assert pieces == [("Why?", True, True), (" So.", False, False), ("Alone", True, False)]
    for source in (Source(path, "a", prompt_field="z"), Source(path, "a", prompt_field="a")):
        with pytest.raises(InputError, match="--prompt-field"):
            list(source.pieces())


def test_plain_text_has_no_prompt(write):
    with pytest.raises(InputError, match=r"no fields.*--prompt-field"):
        list(Source(write("a.txt", "text"), prompt_field="q").pieces())
