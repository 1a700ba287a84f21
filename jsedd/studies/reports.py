"""What a report says. Likelihoods and judged samples have sections of their own, so no table or plot mixes them."""

import math
import statistics
from collections.abc import Iterator, Sequence

from jsedd import storage
from jsedd.errors import InputError
from jsedd.studies import plots
from jsedd.studies.entries import slug
from jsedd.studies.groups import Group, Study, gather
from jsedd.studies.outcomes import Outcome, Result
from jsedd.studies.pages import Heading, Part, Plot, Samples, Table, to_html, to_markdown
from jsedd.studies.plots import Setting
from jsedd.studies.sweeps import VALIDATION

_MOST_SAMPLES = 3
_JUDGED = {"generative_perplexity": "generative perplexity", "token_entropy": "token entropy", "mauve": "MAUVE"}


def write_report(paths: Sequence[storage.PathLike], out: storage.PathLike) -> list[str]:
    """Returns the files that it wrote, the page first."""
    folder = storage.as_path(out)
    if not str(out) or (folder.exists() and not folder.is_dir()):
        raise InputError(f"the report cannot go in {str(out)!r}: name a folder")
    title = ", ".join(storage.as_path(path).name for path in paths)
    parts = list(compose(gather(paths)))
    files = {
        "report.html": to_html(title, parts).encode(errors="replace"),
        "report.md": to_markdown(title, parts).encode(errors="replace"),
        **{part.file: part.png for part in parts if isinstance(part, Plot)},
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        storage.write_whole(folder / name, content)
    return [str(folder / name) for name in files]


def compose(study: Study) -> Iterator[Part]:
    outcomes = [outcome for group in study.groups for outcome in group.outcomes]
    verbs = {VALIDATION: "eval"} if any(not outcome.entry.model for outcome in outcomes) else {}
    verbs |= {name: command.split()[0] for each in outcomes for name, command in each.entry.evaluations.items()}
    for column in (column for group in study.groups for column in group.published):
        verbs.setdefault(column, "judge" if study.metrics[column] in _JUDGED else "eval")
    yield (
        "A figure is the mean over the n seeds that finished, ± their sample standard deviation. In a plot, a line is "
        "that mean and a band is their range. A published figure is quoted from its source, not measured here."
    )
    yield from _runs([group for group in study.groups if group.outcomes])
    if columns := [column for column, verb in verbs.items() if verb == "eval"]:
        yield from _likelihood(study, columns)
    for column in (column for column, verb in verbs.items() if verb == "judge"):
        yield from _quality(study, column)
    yield from _samples(study.groups)


def _runs(groups: list[Group]) -> Iterator[Part]:
    rows, gaps = [], []
    for group in groups:
        trained = [outcome for outcome in group.outcomes if outcome.trained]
        if model := group.outcomes[0].entry.model:
            rows.append([group.label, f"not trained here: {model}", ""])
        else:
            tokens = " or ".join(f"{count:,}" for count in sorted({outcome.tokens for outcome in trained}))
            rows.append([group.label, f"{len(trained)} of {len(group.outcomes)}", tokens])
        gaps += [[group.label, *gap] for outcome in group.outcomes for gap in _gaps(outcome)]
    yield from (Heading("Runs"), Table(["", "seeds finished", "tokens trained, each"], rows))
    if gaps:
        yield from ("These are in no mean:", Table(["", "seed", "task", "state", ""], gaps))


def _gaps(outcome: Outcome) -> list[list[str]]:
    seed = "" if outcome.entry.model else str(outcome.entry.seed)
    gaps = [[seed, name, state, error] for name, (state, error) in outcome.missing.items()]
    if outcome.trained:
        return gaps
    return [[*gaps[0][:3], gaps[0][3] or (f"after {outcome.tokens:,} tokens" if outcome.tokens else "")]]


def _likelihood(study: Study, columns: list[str]) -> Iterator[Part]:
    cells, notes = {}, []
    for column in columns:
        metric = study.metrics.get(column) or "perplexity"
        cells[f"{column}: {metric.replace('_', ' ')}"] = [_measured(group, column, metric) for group in study.groups]
        if any(column in group.published for group in study.groups):
            cells[f"{column}: published"] = [_quoted(group, column, _is_likelihood(metric)) for group in study.groups]
        notes += _provenance(study.groups, column)
    rows = [[group.label, *row] for group, *row in zip(study.groups, *cells.values(), strict=True) if any(row)]
    yield from (Heading("Likelihood"), "Lower is better. ≤ marks an upper bound; our other figures are exact.")
    yield Table(["", *cells], rows)
    yield from _sources(study.groups, columns) + notes
    if any(outcome.curve for group in study.groups for outcome in group.outcomes):
        png = plots.validation_curves(study.groups, "bits" in study.metrics.get(VALIDATION, ""))
        yield Plot("validation.png", "Validation against tokens trained", png)


def _is_likelihood(metric: str) -> bool:
    return "perplexity" in metric or "_per_" in metric


def _measured(group: Group, column: str, metric: str) -> str:
    if not (results := group.results(column)):
        return group.absence(column)
    values = [value for result in results if (value := _field(result, metric)) is not None]
    if not values:
        return f"no {metric}"
    bound = _is_likelihood(metric) and any(result.get("kind") != "exact" for result in results)
    return f"{'≤ ' * bound}{_spread(values)}{'' if group.outcomes[0].entry.model else f' (n={_count(values, group)})'}"


def _field(result: Result, metric: str) -> float | None:
    value = result["nats_per_token"] / math.log(2) if metric == "bits_per_token" else result.get(metric)
    return value if isinstance(value, int | float) else None


def _provenance(groups: list[Group], column: str) -> list[str]:
    """What a column was measured on. Figures on other data, or by other tokens, do not compare."""
    found: dict[str, dict[str, None]] = {}
    for group in groups:
        for result in group.results(column):
            facts = {name: result.get(name) for name in ("protocol", "tokenizer", "tokens")}
            facts["data"] = str(result.get("data_digest") or "")[:12]
            found.setdefault(", ".join(f"{k} {v}" for k, v in facts.items() if v), {})[group.label] = None
    if len(found) < 2:
        return [f"{column}: {facts}." for facts in found if facts]
    ways = "; ".join(f"{facts} for {' and '.join(labels)}" for facts, labels in found.items())
    return [f"{column} was not measured alike in every row: {ways}."]


def _quality(study: Study, column: str) -> Iterator[Part]:
    settings = [setting for group in study.groups for setting in _settings(group, column)]
    scored = [setting for setting in settings if setting.values("mauve")]
    header = ["", "sampler", "network calls", "samples", "n", "generative perplexity", "its standard error"]
    header += ["token entropy", *["MAUVE", "its interval"] * bool(scored)]
    rows = []
    for group in study.groups:
        own = [_judged(setting)[: len(header)] for setting in settings if setting.group is group]
        if not own and (group.absence(column) or column in group.published):
            own = [[group.label, group.absence(column), *[""] * (len(header) - 2)]]
        rows += [[*row, _quoted(group, column, False)] for row in own]
    metric = study.metrics.get(column) or "generative_perplexity"
    header.append(f"{_JUDGED.get(metric, metric)}: published")
    width = len(header) - (not any(row[-1] for row in rows))

    yield Heading(f"Sample quality: {column}")
    results = [result for group in study.groups for result in group.results(column)]
    for task, judge in dict.fromkeys((result["task"], result["judge"]) for result in results):
        yield f"Task: {task}. Judge: {judge}."
    yield (
        "Generative perplexity is the judge's perplexity of the samples, and no likelihood of the model. Repetitive "
        "text scores well, so read it with the token entropy. A standard error or an interval is over one seed's "
        "samples, and is averaged over the seeds."
    )
    yield Table(header[:width], [row[:width] for row in rows])
    yield from _sources(study.groups, [column])
    if any(setting.steps for setting in settings):
        description = "Generative perplexity and token entropy against sampling steps"
        yield Plot(f"{slug(column)}-steps.png", description, plots.quality_curves(study.groups, settings))
    if scored:
        yield Plot(f"{slug(column)}-mauve.png", "MAUVE with its interval", plots.mauve_intervals(study.groups, scored))


def _settings(group: Group, column: str) -> list[Setting]:
    found: dict[tuple[str, int | None], list[Result]] = {}
    for row in (row for result in group.results(column) for row in result["results"]):
        found.setdefault((row["sampler"], row["steps"]), []).append(row)
    return [Setting(group, sampler, steps, rows) for (sampler, steps), rows in found.items()]


def _judged(setting: Setting) -> list[str]:
    def mean(field: str, form: str) -> str:
        return format(statistics.fmean(values), form) if (values := setting.values(field)) else ""

    ends = zip(*setting.values("mauve_interval"), strict=True)
    return [
        setting.group.label,
        setting.way,
        mean("network_calls", ",.0f"),
        mean("samples", ",.0f"),
        _count(setting.rows, setting.group),
        _spread(setting.values("generative_perplexity")),
        mean("generative_perplexity_stderr", ",.2f"),
        _spread(setting.values("token_entropy")),
        _spread(setting.values("mauve")),
        " to ".join(f"{statistics.fmean(end):.3f}" for end in ends),
    ]


def _samples(groups: list[Group]) -> Iterator[Part]:
    parts = []
    for group in groups:
        for outcome in [outcome for outcome in group.outcomes if outcome.trained][:1]:
            seed = "" if outcome.entry.model else f", seed {outcome.entry.seed}"
            found = outcome.samples().items()
            parts += [Samples(f"{group.label}{seed} ({origin})", texts[:_MOST_SAMPLES]) for origin, texts in found]
    if parts:
        yield from (Heading("Samples"), "The first that were drawn, not a selection.")
        yield from parts


def _spread(values: Sequence[float]) -> str:
    """
    >>> _spread([1, 2, 3]), _spread([1234.5])
    ('2.000 ± 1.000', '1,234.50')
    """
    if not values:
        return ""
    mean = statistics.fmean(values)
    form = ",.3f" if mean < 10 else ",.2f" if mean < 1e6 else ".3g"
    return format(mean, form) + (f" ± {statistics.stdev(values):{form}}" if values[1:] and math.isfinite(mean) else "")


def _count(values: Sequence[object], group: Group) -> str:
    return str(len(values)) + (f" of {len(group.outcomes)}" if len(values) < len(group.outcomes) else "")


def _quoted(group: Group, column: str, may_be_bound: bool) -> str:
    figure = group.published.get(column)
    return f"{'≤ ' * (may_be_bound and figure.bound)}{figure.value:,}" if figure else ""


def _sources(groups: list[Group], columns: list[str]) -> list[str]:
    found: dict[str, dict[str, None]] = {}
    for column in columns:
        for group in groups:
            if column in group.published:
                found.setdefault(group.published[column].source, {})[column] = None
    return [f"Published figures ({', '.join(names)}): {source}." for source, names in found.items()]
