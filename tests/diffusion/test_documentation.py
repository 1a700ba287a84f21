"""docs/mathematics.md stays true."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "mathematics.md").read_text(encoding="utf-8")


def test_every_test_that_the_page_names_exists():
    named = re.findall(r"(tests/[\w/]+\.py)::(\w+)", PAGE)
    assert len(named) == PAGE.count("::") > 0
    assert not [(file, name) for file, name in named if f"\ndef {name}(" not in (ROOT / file).read_text("utf-8")]


@pytest.mark.slow
def test_the_examples_run():
    examples = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    assert examples
    exec("\n".join(examples), {"__name__": __name__})
