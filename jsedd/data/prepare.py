"""`jsedd prepare`: from a data set's name to its TFDS rows, and from those to token shards."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jsedd.data import builder, prepared, tfds, vocabulary
from jsedd.data.catalogue import DATA_SETS, DataSet
from jsedd.data.jobs import Runner
from jsedd.data.sources import Source
from jsedd.data.tokenizers import LEARNED, named_tokenizer
from jsedd.errors import InputError, suggest


def prepare(
    name: str,
    origins: Sequence[str] = (),
    *,
    field: str = "",
    encoding: str = "",
    tokenizer: str | None = None,
    vocab_size: int = 0,
    protocol: str | None = None,
    length: int | None = None,
    overwrite: bool = False,
    runner: Runner = Runner(),  # noqa: B008
) -> dict[str, Any]:
    """Prepare one of `DATA_SETS`, a new data set from `origins`, or `tfds:NAME`. None takes the data set's default."""
    is_made = name.startswith(tfds.PREFIX)
    recipe = DATA_SETS.get(tfds.parse(name)[0] if is_made else name, DataSet())
    tokenizer, length = tokenizer or recipe.tokenizer, recipe.length if length is None else length
    reading = Source(name, field, encoding, recipe.protocol if protocol is None else protocol)
    vocabulary.check_size(vocab_size)
    if length < 1:
        raise InputError(f"--length is {length}: give the tokens in a block, 1 or more")
    known = None if tokenizer in LEARNED else named_tokenizer(tokenizer)  # A wrong name must not wait for a download.

    if not is_made:
        _check_name(name, bool(origins))
        # What a row is in one of the paper's data sets does not depend on how it is tokenised.
        rows = replace(reading, protocol=recipe.protocol) if name in DATA_SETS else reading
        builder.build(name, recipe, origins, rows, Runner(runner.workers), overwrite)
        reading = Source(tfds.PREFIX + name, protocol=reading.protocol)
    elif origins or overwrite:
        raise InputError(f"{name} is read as it is: leave out --from and --overwrite, or the `tfds:` to make it")

    specs = [reading.spec] if tfds.parse(reading.spec)[1] else tfds.split_specs(reading.spec)
    sources = [replace(reading, spec=spec) for spec in specs]
    known, splits = known or vocabulary.make_tokenizer(tokenizer, sources, vocab_size), {}
    for source in sources:
        tokens = prepared.Prepared(source, known, length)
        record = tokens.build(runner)
        splits[source.spec] = {
            "tokens": math.prod(record["shape"]),
            "shards": len(record["shards"]),
            "folder": os.fspath(prepared.root() / tokens.name),
        }
    packing = {"protocol": reading.protocol, "length": length if reading.protocol else None}
    return {"tokenizer": tokenizer, "vocab_size": known.vocab_size, **packing, "splits": splits}


def _check_name(name: str, has_origins: bool) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name):
        raise InputError(
            f"{name!r} cannot name a data set: use small letters, digits and _, as in `jsedd prepare mine --from FILES`"
        )
    if name not in DATA_SETS and not has_origins:
        raise InputError(
            f"unknown data set {name!r}: {suggest(name, DATA_SETS)}"
            f" (or make it with --from FILES, or write tfds:{name} if it is made)"
        )
