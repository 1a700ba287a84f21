import tempfile
from pathlib import Path

import pytest

from jsedd.data.corpus import build_corpus, open_corpus
from jsedd.data.sources import Source


@pytest.fixture
def write(tmp_path):
    """Save text or bytes exactly as given, and return the file's path."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write


@pytest.fixture
def build(tmp_path):
    """Build and open the corpus of a path."""

    def build(train, valid=None, *, folder=None, **options):
        folder = folder or Path(tempfile.mkdtemp(dir=tmp_path))
        options = {"tokenizer": "char", "vocab_size": 0, "length": 4, "valid_fraction": 0.1, **options}
        build_corpus(folder, Source(str(train)), valid and Source(str(valid)), **options)
        return open_corpus(folder)

    return build
