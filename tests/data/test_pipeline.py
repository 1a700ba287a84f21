"""The order of batches. Token i is the number i here, so that a batch shows where it came from."""

import itertools
from contextlib import closing

import grain
import numpy as np
import pytest

from jsedd.data.corpus import Tokens
from jsedd.data.pipeline import Blocks, train_batches

STREAM = np.arange(320)
crops = pytest.mark.parametrize("random_crops", [False, True])


def batches(ids, steps, **options):
    defaults = {"length": 8, "batch_size": 4, "seed": 0, "start_step": 0, "rows": slice(None), "random_crops": False}
    with closing(train_batches(Tokens(ids, None), **defaults | options)) as stream:
        return np.stack(list(itertools.islice(stream, steps)))


@pytest.mark.parametrize("count", [1, 7, 40])
def test_the_order_is_grains_shuffle(count):
    order = grain.MapDataset.range(count).shuffle(int(np.random.SeedSequence(5).generate_state(2)[0])).repeat()
    assert (batches(STREAM[: 8 * count], 30, seed=5)[..., 0].ravel() // 8).tolist() == [order[i] for i in range(120)]


@crops
def test_a_row_is_a_run_of_tokens(random_crops):
    got = batches(STREAM.astype(np.uint16), 12, random_crops=random_crops)
    assert (got.shape, got.dtype) == ((12, 4, 8), np.int32)
    assert (np.diff(got) == 1).all()
    assert (got[..., 0] % 8).any() == random_crops


@crops
@pytest.mark.parametrize("start", [7, 10, 23, 10**9])
def test_the_step_is_the_whole_state(random_crops, start):
    unbroken = batches(STREAM, 12, start_step=start - 7, random_crops=random_crops)
    assert np.array_equal(batches(STREAM, 5, start_step=start, random_crops=random_crops), unbroken[7:])


@crops
@pytest.mark.parametrize("hosts", [2, 3, 6])
def test_the_rows_of_all_hosts_are_the_global_batch(random_crops, hosts):
    options, each = {"batch_size": 6, "start_step": 3, "random_crops": random_crops}, 6 // hosts
    parts = [batches(STREAM, 9, rows=slice(host * each, (host + 1) * each), **options) for host in range(hosts)]
    assert np.array_equal(np.concatenate(parts, axis=1), batches(STREAM, 9, **options))


def test_each_epoch_of_each_seed_holds_every_block_in_a_new_order():
    epochs = np.concatenate([batches(STREAM, 30, seed=seed).reshape(3, -1) for seed in (0, 1, -1)])
    assert all(sorted(epoch) == STREAM.tolist() for epoch in epochs)
    assert len(np.unique(epochs, axis=0)) == 9


@crops
@pytest.mark.parametrize("size", [8, 9, 16, 43])
def test_every_token_is_trained_on(random_crops, size):
    assert np.unique(batches(STREAM[:size], 30, random_crops=random_crops)).tolist() == list(range(size))


@crops
def test_rows_are_never_cropped_or_padded(random_crops):
    rows = STREAM.reshape(64, 5)
    assert sorted(batches(rows, 16, random_crops=random_crops).reshape(64, 5).tolist()) == rows.tolist()


@crops
def test_validation_holds_no_training_data(build, tmp_path, random_crops):
    np.save(tmp_path / "a.npy", np.arange(100))
    corpus = build(tmp_path / "a.npy")
    assert corpus.valid.ids.tolist() == list(range(90, 100))
    assert batches(corpus.train.ids, 30, random_crops=random_crops).max() == 89


def test_less_than_a_block_is_refused(refused):
    with refused("7 tokens", "lower data.length"):
        batches(STREAM[:7], 1)


@pytest.mark.parametrize("shape", [(1,), (7,), (8,), (9,), (32,), (3, 5), (3, 8), (3, 11)])
def test_blocks_hold_every_token_once(shape):
    ids = 1 + np.arange(np.prod(shape)).reshape(shape)
    blocks = Blocks(Tokens(ids, None), length=8)
    taken, sizes = blocks.take(np.arange(len(blocks)))
    assert taken.shape == (len(blocks), min(8, shape[-1]))
    real = np.arange(blocks.width)[None] < sizes[:, None]
    assert taken[real].tolist() == ids.ravel().tolist()
    assert not taken[~real].any()
    assert all(len(set((block[:size] - 1) // shape[-1])) == 1 for block, size in zip(taken, sizes, strict=True))
