import dataclasses
import re
import shlex
from pathlib import Path

import pytest

from jsedd.cli import make_parser
from jsedd.cli.options import pop_overrides
from jsedd.training.config import experiments, flatten, load_config
from jsedd.training.settings import Settings

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
MANUAL = "\n".join(PAGES.values())


@pytest.mark.parametrize(
    "command",
    re.findall(r"(?:^ *|&& )jsedd ((?:train|sample|eval|judge|export|prepare|plan|sweep|report) .*)", MANUAL, re.M),
)
def test_a_command_that_is_shown_parses(command):
    arguments = shlex.split(command, comments=True)
    overrides = pop_overrides(arguments)
    options = make_parser().parse_args(arguments)
    assert options.command == arguments[0]
    load_config(getattr(options, "config", None) or "tiny", overrides)


def test_every_config_key_and_experiment_is_described():
    assert [key for key in flatten(dataclasses.asdict(Settings())) if f"`{key}`" not in MANUAL] == []
    assert [name for name in experiments() if f"`{name}" not in MANUAL] == []


def test_links_lead_somewhere():
    links = [page.parent / link for page, text in PAGES.items() for link in re.findall(r"\]\(([\w./-]{3,})[)#]", text)]
    assert links and [link for link in links if not link.exists()] == []
