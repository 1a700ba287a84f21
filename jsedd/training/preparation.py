"""Making a workdir ready to train in. All is checked, and the corpus tokenised, before anything in it changes."""

import shutil
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from etils import epath

from jsedd import console, storage
from jsedd.data import corpus
from jsedd.data.sources import Source
from jsedd.data.tokenizers import Tokenizer, load_tokenizer
from jsedd.errors import InputError
from jsedd.formats.loading import Stored
from jsedd.formats.workdir import RunRecord, Workdir
from jsedd.inference.blueprint import Blueprint
from jsedd.training.config import flatten, to_settings
from jsedd.training.design import design, fine_tuned
from jsedd.training.settings import Settings

_PATHS = {"data.source": "source", "data.valid": "valid"}
# These fix the weights' meaning, the optimiser's state, or the order of the data. Any other key may change.
_FIXED = ("seed", "init_from", "data.", "diffusion.", "model.", "optimizer.name", "train.batch_size")


def check_continuable(settings: Settings, stored: RunRecord, workdir: Workdir) -> dict[str, tuple]:
    """The keys that differ from the stored run's, with their old and new values. Refuse any that must not."""
    old, new = (flatten(asdict(each)) for each in (to_settings(stored.config), settings))
    changes = {key: (old[key], value) for key, value in new.items() if value != old[key]}
    for key, (before, after) in changes.items():
        if key.startswith(_FIXED) and key not in _PATHS:
            raise InputError(
                f"{key} is {after!r}, but the run in {workdir.path} has {before!r} and cannot continue with another: "
                "restore it, or name a new workdir"
            )
    return changes


def prepare(settings: Settings, workdir: Workdir, started: bool, initial: Stored | None) -> None:
    """`started` says that there are checkpoints to continue. `initial` is the model to fine-tune, if any."""
    stored = workdir.read() if started or workdir.exists() else None
    changes = check_continuable(settings, stored, workdir) if stored and started else {}
    has_tokens = (workdir.data / corpus.RECORD).exists()
    if stored and started:
        if key := _changed_data(settings, stored, has_tokens):
            source = getattr(settings.data, _PATHS[key]) or "the default"
            raise InputError(
                f"{key} ({source}) is not the data that the run in {workdir.path} began with: "
                "give that data, or name a new workdir"
            )
    elif stored:
        same = to_settings(stored.config).data == settings.data and not (initial or stored.config["init_from"])
        has_tokens = has_tokens and same and not _changed_data(settings, stored, False)

    folder = workdir.data
    if not has_tokens:
        known = load_tokenizer(workdir.tokenizer) if started else initial.tokenizer if initial else None
        folder = epath.Path(_tokenize(settings, known))
    if stored and started:  # The tokens stay shut: on a bucket, opening them would copy them.
        tokens, record = None, replace(stored, config=asdict(settings))
    else:
        tokens = corpus.open_corpus(folder)
        digests = {"data.source": tokens.digest, "data.valid": tokens.valid_digest}
        record = RunRecord(asdict(settings), _blueprint(settings, tokens, initial), digests)

    for key, (before, after) in changes.items():
        console.say(f"{key} changes from {before!r} to {after!r}")
    if not has_tokens:
        (workdir.data / corpus.RECORD).unlink(missing_ok=True)
    workdir.write(record)
    if tokens:
        tokens.tokenizer.save(workdir.tokenizer)
    if not has_tokens:
        storage.copy_folder(folder, workdir.data, last=corpus.RECORD)
        shutil.rmtree(folder)


def _source(settings: Settings, spec: str) -> Source:
    data = settings.data
    return Source(spec, data.field, data.encoding, data.protocol, data.prompt_field)


def _changed_data(settings: Settings, stored: RunRecord, has_tokens: bool) -> str | None:
    """The key whose files are not those that were tokenised. Under their old name, they may be gone."""
    for key, name in _PATHS.items():
        spec = getattr(settings.data, name)
        may_be_gone = has_tokens and spec == stored.config["data"][name]
        if may_be_gone and not spec:  # The embedded corpus differs from one Python to the next.
            continue
        try:
            digest = _source(settings, spec).digest() if spec or name == "source" else ""
        except InputError:
            if may_be_gone:
                continue
            raise
        if digest != stored.digests[key]:
            return key
    return None


def _tokenize(settings: Settings, tokenizer: Tokenizer | None) -> Path:
    data, folder = settings.data, storage.scratch_folder()
    corpus.build_corpus(
        folder,
        _source(settings, data.source),
        _source(settings, data.valid) if data.valid else None,
        tokenizer=tokenizer or data.tokenizer,
        vocab_size=data.vocab_size,
        length=data.length,
        valid_fraction=data.valid_fraction,
        padded=data.has_padding,
    )
    return folder


def _blueprint(settings: Settings, tokens: corpus.Corpus, initial: Stored | None) -> Blueprint:
    # Data with one sequence a row has a length of its own.
    length = tokens.train.ids.shape[1] if tokens.train.ids.ndim == 2 else settings.data.length
    if initial:
        return replace(fine_tuned(initial.blueprint, settings), length=length)
    needs_counts = settings.diffusion.kernel == "unigram"
    counts = tokens.token_counts() if needs_counts else np.ones(tokens.tokenizer.vocab_size, np.int64)
    return replace(design(settings, counts, tokens.tokenizer), length=length)
