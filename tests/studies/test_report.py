"""Reports on folders that hold chosen figures, so that every cell has a known answer."""

import json
import math
import re
import shutil
from html.parser import HTMLParser

import pytest

from jsedd.studies import plots
from jsedd.studies.entries import Entry, complete, departures
from jsedd.studies.groups import gather
from jsedd.studies.ledger import FAILED, FINISHED, UNFINISHED, Ledger
from jsedd.studies.pages import Table
from jsedd.studies.reports import compose, write_report
from jsedd.studies.sweeps import Sweep
from jsedd.training.tensorboard import Board
from tests.support import MICRO

MARKUP = '<script>alert("x")</script> | ``` $\\bad{$ &amp;'
EVALUATIONS = {"PTB": "eval --data ptb.txt", "quality": "judge --steps 8,32", "texts": "sample --num 1"}
PUBLISHED = {
    "source": "A paper",
    "figures": {
        "PTB": {"absorb": 114.24, "absorb,medium": 87.12, "GPT-2 small": 138.43, "PLAID": 142.6},
        "validation": {"autoregressive": 1.23},
        "quality": {"absorb": 0.957},
    },
    "metrics": {"PTB": "mean_block_perplexity", "validation": "bits_per_token", "quality": "mauve"},
    "bounds": ["PLAID"],
}


def write_run(folder, trained, config, bits):
    """A workdir that validated every second step, with these results."""
    folder.mkdir(parents=True, exist_ok=True)
    record = json.loads((trained / "run.json").read_text()) | {"config": complete(config)}
    (folder / "run.json").write_text(json.dumps(record))
    rows = [{"step": 2 * at, "loss": 1, "valid_nats_per_token": each * math.log(2)} for at, each in enumerate(bits, 1)]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def results(score, exact):
    ways = [("left-to-right", None)] if exact else [(name, steps) for name in ("euler", "tweedie") for steps in (8, 32)]
    rows = [
        {
            **{
                "sampler": sampler,
                "steps": steps,
                "network_calls": steps or 16,
                "samples": 100,
                "examples": ["judged"],
            },
            **{"generative_perplexity": score * (1 + len(sampler) / (steps or 64)), "token_entropy": score / 20},
            **{"generative_perplexity_stderr": 1.5, "mauve": score / 200},
            "mauve_interval": [score / 200 - 0.1, score / 200 + 0.05],
        }
        for sampler, steps in ways
    ]
    likelihood = {"nats_per_token": 4, "perplexity": 54.6, "mean_block_perplexity": score, "tokens": 88064}
    likelihood |= {"kind": "exact" if exact else "upper_bound", "protocol": "sedd-ptb", "data_digest": "ab" * 32}
    quality = {"judge": "gpt2", "task": "prefix", "results": rows}
    return {"training": {}, "PTB": likelihood, "quality": quality, "texts": {"samples": [{"text": MARKUP}]}}


def write_sweep(path, trained, scores, published=PUBLISHED):
    """`scores` has each variant's figure for each seed, or the state that its training was left in."""
    ledger, entries = Ledger(path), []
    for name, by_seed in scores.items():
        exact = name.startswith(("autoregressive", "GPT"))
        for seed, score in enumerate(by_seed):
            config = departures({**MICRO, "seed": seed, **({"diffusion.objective": "autoregressive"} if exact else {})})
            subject = {"model": "gpt2"} if name.startswith("GPT") else {"config": config}
            entries.append(entry := Entry(name, evaluations=EVALUATIONS, **subject))
            if isinstance(score, str):
                write_run(path / entry.folder, trained, config, [4.5])
                ledger.tasks(entry)[0].write(score, **({"error": MARKUP} if score == FAILED else {}))
                continue
            if not entry.model:
                write_run(path / entry.folder, trained, config, [score / 30, score / 45, score / 50])
            for task in ledger.tasks(entry):
                task.write(FINISHED, result=results(score, exact)[task.name])
    ledger.add(Sweep("paper", entries, published))
    return path


@pytest.fixture(scope="module")
def sweep(tmp_path_factory, trained):
    scores = {
        "absorb,smoke": [100, 110, 120],
        "uniform,smoke": [140, UNFINISHED, FAILED],
        "autoregressive,smoke": [80, 90],
        f"{MARKUP},smoke": [FAILED],
        "GPT-2 small": [138.36],
    }
    return write_sweep(tmp_path_factory.mktemp("report") / "sweep", trained, scores)


@pytest.fixture(scope="module")
def written(sweep):
    write_report([sweep], sweep.parent / "out")
    return sweep.parent / "out"


@pytest.fixture
def tables(monkeypatch):
    """The rows of the table that has a column, as dictionaries. Nothing is drawn."""
    for name in ("validation_curves", "quality_curves", "mauve_intervals"):
        monkeypatch.setattr(plots, name, lambda *_: b"")

    def find(paths, column):
        (table,) = (part for part in compose(gather(paths)) if isinstance(part, Table) and column in part.header)
        return [{**dict(zip(table.header, row, strict=True)), "label": row[0], "last": row[-1]} for row in table.rows]

    return find


def column(rows, name):
    return {row["label"]: row[name] for row in rows if row[name] and row["label"] != MARKUP}


def test_means_cover_finished_seeds_and_only_bounds_are_marked(sweep, tables):
    rows = tables([sweep], "PTB: published")
    assert column(rows, "PTB: mean block perplexity") == {
        "absorb": "≤ 110.00 ± 10.00 (n=3)",
        "uniform": "≤ 140.00 (n=1 of 3)",
        "autoregressive": "85.00 ± 7.07 (n=2)",
        "GPT-2 small": "138.36",
    }
    assert column(rows, "validation: bits per token") == {
        "absorb": "≤ 2.200 ± 0.200 (n=3)",
        "uniform": "≤ 2.800 (n=1 of 3)",
        "autoregressive": "1.700 ± 0.141 (n=2)",
    }
    assert [row["PTB: mean block perplexity"] for row in rows if row["label"] == MARKUP] == ["failed"]
    assert not any("generative" in name for name in rows[0])


def test_what_is_left_out_is_listed(sweep, tables):
    assert column(tables([sweep], "seeds finished"), "tokens trained, each")["uniform"] == f"{6 * 8 * 16}"
    gaps = [(row["seed"], row["state"], row["last"]) for row in tables([sweep], "task") if row["label"] == "uniform"]
    assert gaps == [("1", "unfinished", "after 256 tokens"), ("2", "failed", MARKUP)]


def test_published_figures_stand_beside_ours_or_in_their_own_rows(sweep, tables):
    rows = tables([sweep], "PTB: published")
    expected = {"absorb": "≤ 114.24", "GPT-2 small": "138.43", "absorb,medium": "87.12", "PLAID": "≤ 142.6"}
    assert column(rows, "PTB: published") == expected
    assert column(rows, "validation: published") == {"autoregressive": "1.23"}


def test_a_medium_run_never_gets_a_small_models_figure(tmp_path, trained, tables):
    published = {"source": "A paper", "figures": {"PTB": {"absorb": 114.24, "absorb,medium": 87.12, "uniform": 140.12}}}
    write_sweep(tmp_path, trained, {"absorb,medium,smoke": [1], "uniform,medium,smoke": [1]}, published)
    rows = [(row["label"], row["PTB: published"]) for row in tables([tmp_path], "PTB: published")]
    assert rows == [("absorb", "≤ 87.12"), ("uniform", ""), ("absorb", "114.24"), ("uniform", "140.12")]


def test_judged_samples_have_a_table_without_bounds(sweep, tables):
    rows = tables([sweep], "generative perplexity")
    (row,) = (row for row in rows if (row["label"], row["sampler"]) == ("absorb", "euler, 8 steps"))
    assert (row["generative perplexity"], row["token entropy"], row["n"]) == ("178.75 ± 16.25", "5.500 ± 0.500", "3")
    assert (row["MAUVE"], row["its interval"], row["MAUVE: published"]) == ("0.550 ± 0.050", "0.450 to 0.600", "0.957")
    assert "≤" not in str(rows)


def test_curves_show_the_mean_and_range_of_finished_seeds(sweep, monkeypatch):
    monkeypatch.setattr(plots, "_png", lambda figure: figure)
    (axes,) = plots.validation_curves(gather([sweep]).groups, in_bits=True).axes
    lines = {line.get_label(): line.get_xydata().tolist()[-1] for line in axes.lines}
    assert lines["absorb (≤, n=3)"] == pytest.approx([768, 2.2])
    assert lines["uniform (≤, n=1)"] == pytest.approx([768, 2.8])
    assert lines["uniform (≤, seed 1, not finished)"] == pytest.approx([256, 4.5])
    assert "autoregressive (exact, n=2)" in lines
    assert sorted({y for x, y in axes.collections[0].get_paths()[0].vertices if x == 768}) == pytest.approx([2, 2.4])


def test_the_page_is_self_contained_and_escaped(written):
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, given: tags.append((tag, dict(given))), texts.append
    parser.feed((written / "report.html").read_text())
    links = [value for _, given in tags for name, value in given.items() if name in ("src", "href")]
    assert len(links) == 3 and all(link.startswith("data:image/png;base64,") for link in links)
    assert "script" not in {tag for tag, _ in tags}
    assert MARKUP in texts and "Published figures (validation, PTB): A paper." in texts


def test_markdown_keeps_its_columns_and_links_the_plots(written):
    text = (written / "report.md").read_text()
    for table in re.findall(r"(?:^\|.*\n)+", text, re.M):
        assert len({len(re.findall(r"(?<!\\)\|", line)) for line in table.splitlines()}) == 1
    assert f"````\n{MARKUP}\n````" in text and "<script>" not in text.replace(f"\n{MARKUP}\n", "")
    images = re.findall(r"\]\((.*\.png)\)", text)
    assert images == ["validation.png", "quality-steps.png", "quality-mauve.png"]
    assert all((written / name).read_bytes().startswith(b"\x89PNG") for name in images)


def test_plain_workdirs_group_by_all_but_the_seed(tmp_path, trained, tables):
    runs = {
        "a-0": ({"seed": 0}, [3, 2, 1]),
        "a-1": ({"seed": 1, "mesh.data": 1}, [3, 2, 2]),
        "a-2": ({"seed": 2}, [3]),
        "fast": ({"optimizer.learning_rate": 0.1, "data.tokenizer": "byte"}, [3, 3, 3]),
    }
    paths = [write_run(tmp_path / name, trained, MICRO | config, bits) for name, (config, bits) in runs.items()]
    rows = tables(paths, "validation: perplexity")
    assert column(rows, "validation: perplexity") == {"a": "≤ 3.000 ± 1.414 (n=2 of 3)", "fast": "≤ 8.000 (n=1)"}
    assert any("validation was not measured alike" in str(part) for part in compose(gather(paths)))


def test_a_real_workdir_shows_its_last_samples(cli, workdir, tmp_path):
    board = Board(gather([workdir]).groups[0].outcomes[0].folder / "tensorboard", 1)
    board.add(4, {}, ["early"])
    board.add(6, {"loss": 1.0}, ["two\n  <lines>"])
    board.close()
    with max((workdir / "tensorboard").iterdir()).open("ab") as events:
        events.write(b"\x09\x00\x00")  # As a kill leaves it.
    assert cli("report", workdir, "--out", tmp_path / "out").out.splitlines()[0] == str(tmp_path / "out/report.html")
    page = (tmp_path / "out/report.html").read_text()
    assert "<pre>two\n  &lt;lines&gt;</pre>" in page and "early" not in page and "<td>1 of 1</td>" in page


def test_bad_input_writes_nothing(cli, sweep, trained, tmp_path):
    out = ["--out", tmp_path / "out"]
    cli("report", tmp_path / "absent", *out, code=2, says=["absent has no sweep.json or run.json"])
    cli("report", sweep, "--out", sweep / "sweep.json", code=2, says=["name a folder"])
    cli("report", trained, shutil.copytree(trained, tmp_path / "copy"), *out, code=2, says=["count twice"])
    other = write_sweep(tmp_path / "other", trained, {"absorb": [1]}, {"metrics": {"PTB": "bits_per_byte"}})
    cli("report", sweep, other, *out, code=2, says=["different metrics as 'PTB'"])
    assert not (tmp_path / "out").exists()
