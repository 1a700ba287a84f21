import dataclasses
import inspect
import re
import shlex
import shutil
from pathlib import Path

import pytest

import jsedd
from jsedd import diffusion
from jsedd.cli import make_parser
from jsedd.cli.options import pop_overrides
from jsedd.training.config import experiments, flatten, load_config
from jsedd.training.settings import Settings
from tests.support import flags

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
MANUAL = "\n".join(PAGES.values())


def commands(text):
    return re.findall(r"(?:^ *|&& )jsedd ((?:train|sample|eval|judge|export|prepare|plan|sweep|report) .*)", text, re.M)


@pytest.mark.parametrize("command", commands(MANUAL))
def test_a_command_that_is_shown_parses(command):
    arguments = shlex.split(command, comments=True)
    overrides = pop_overrides(arguments)
    options = make_parser().parse_args(arguments)
    assert options.command == arguments[0]
    load_config(getattr(options, "config", None) or "tiny", overrides)


def test_every_config_key_and_experiment_is_described():
    assert [key for key in flatten(dataclasses.asdict(Settings())) if f"`{key}`" not in MANUAL] == []
    assert [name for name in experiments() if f"`{name}" not in MANUAL] == []


def test_the_reference_has_every_public_name_and_keyword():
    page = PAGES[ROOT / "docs/python.md"]
    assert [name for name in jsedd.__all__ + diffusion.__all__ if not re.search(f"`{name}[`(]", page)] == []
    for function in (jsedd.load, jsedd.Model.sample, jsedd.Model.evaluate):
        shown = re.search(rf"`{function.__name__}\((.*?)\)`", page)[1].replace("=", "").split(", ")
        assert shown == [name for name in inspect.signature(function).parameters if name != "self"]


def test_links_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

    links = [
        (page.parent / file if file else page, anchor)
        for page, text in PAGES.items()
        for file, anchor in re.findall(r"\]\(([\w./-]{3,}|(?=#))#?([\w-]*)\)", text)
    ]
    assert links and [link for link, _ in links if not link.exists()] == []
    assert [(link, anchor) for link, anchor in links if anchor and anchor not in anchors(link)] == []


@pytest.mark.slow
def test_the_readme_s_commands_and_the_python_example_run(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    for name in ("my.txt", "held_out.txt"):
        Path(name).write_text("The end of the beginning.\n" * 200)
    exec(re.search(r"```python\n(.*?)```", PAGES[ROOT / "docs/python.md"], re.S)[1])
    shutil.rmtree("runs")
    for command in commands(PAGES[ROOT / "README.md"]):
        if "finetune" not in command:  # A notebook runs that one.
            cli(*shlex.split(command, comments=True), *(flags() if command.startswith("train") else []))
    assert jsedd.load("runs/demo").step == jsedd.load("runs/mine").step == 6
