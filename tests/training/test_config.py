import numpy as np
import pytest

from jsedd.data.tokenizers import CharTokenizer
from jsedd.diffusion import Absorb, CountedMasks, Geometric, LogLinear, Score, ScoreEntropy, Toward
from jsedd.training.config import experiments, load_config, to_settings
from jsedd.training.design import design
from tests.support import micro_settings


@pytest.mark.parametrize("name", experiments())
def test_every_experiment_describes_a_model(name):
    assert design(to_settings(load_config(name)), np.ones(30), None).diffusion.process.vocab_size == 30


@pytest.mark.parametrize(("name", "sizes"), [("small", (768, 12, 12)), ("medium", (1024, 24, 16))])
def test_the_paper_s_experiments_are_as_published(name, sizes):
    settings = to_settings(load_config(name))
    blueprint, model, optimizer = design(settings, np.ones(50_257), None), settings.model, settings.optimizer
    assert (model.width, model.blocks, model.heads, model.time_width, model.dropout) == (*sizes, 128, 0.1)
    assert (settings.data.length, settings.train.batch_size, settings.train.steps) == (1024, 512, 400_000)
    assert (optimizer.name, optimizer.learning_rate, optimizer.warmup_steps) == ("adam", 3e-4, 2000)
    assert (optimizer.decay_fraction, optimizer.weight_decay, optimizer.clip_norm) == (0, 0, 1)
    assert type(blueprint.loss) is ScoreEntropy
    assert vars(blueprint.diffusion) == {"process": Absorb(50_257), "schedule": LogLinear(), "output": Score(True)}


def test_overrides_are_read_by_the_key_s_type():
    given = {"train.steps": "1e3", "runtime.scan": "True", "optimizer.eps": 1, "diffusion.alphas": "[1, .5, 0]"}
    config = load_config("tiny", given | {"data.field": "7"})
    assert (config.train.steps, config.runtime.scan, config.diffusion.alphas) == (1000, True, (1, 0.5, 0))
    assert config.data.field == "7"


def test_a_file_may_give_only_some_keys_and_take_a_variant(tmp_path):
    (tmp_path / "mine.py").write_text("def get_config(width='8'):\n    return {'model': {'width': int(width)}}\n")
    config = load_config(f"{tmp_path}/mine.py:24")
    assert (config.model.width, config.model.blocks) == (24, 12)


@pytest.mark.parametrize(
    ("key", "value", "phrase"),
    [
        ("train.stpes", 5, "did you mean 'train.steps'"),
        ("learning_rate", 1, "did you mean 'optimizer.learning_rate'"),
        ("train", 5, "unknown"),
        ("train.steps", "1.5", "an integer"),
        ("train.steps", 0, "from 1"),
        ("train.steps", True, "an integer"),
        ("optimizer.learning_rate", "nan", "finite"),
        ("runtime.scan", "maybe", "true or false"),
        ("diffusion.rates", "[[1, 2], [3]]", "a list"),
        ("diffusion.alphas", "5", "a list"),
        ("data.source", 5, "text"),
    ],
)
def test_a_bad_key_or_value_is_named(refused, key, value, phrase):
    with refused(key, phrase):
        load_config("tiny", {key: value})


@pytest.mark.parametrize(
    "source", ["def get_config(:", "x = 1", "def get_config(): return 1 / 0", "def get_config(): pass"]
)
def test_a_broken_config_file_is_named(tmp_path, refused, source):
    (tmp_path / "mine.py").write_text(source)
    with refused("mine.py"):
        load_config(str(tmp_path / "mine.py"))


def test_only_an_absorbing_denoiser_does_without_the_time():
    absorb = design(micro_settings(), np.ones(3), None)
    assert (absorb.architecture.time_width, type(absorb.loss)) == (0, CountedMasks)
    uniform = design(micro_settings({"diffusion.kernel": "uniform", "diffusion.schedule": ""}), np.ones(3), None)
    assert uniform.architecture.time_width > 0
    assert (type(uniform.loss), uniform.diffusion.schedule) == (ScoreEntropy, Geometric())
    assert design(micro_settings({"model.output": "score"}), np.ones(3), None).architecture.time_width > 0


def test_unigram_noise_follows_the_counts():
    process = design(micro_settings({"diffusion.kernel": "unigram"}), np.array([0, 2, 5]), None).diffusion.process
    assert isinstance(process, Toward)
    np.testing.assert_allclose(process.stationary(), [0.1, 0.3, 0.6])


def test_an_alphabet_names_the_rows_of_the_rates():
    settings = micro_settings(
        {"diffusion.kernel": "matrix", "diffusion.alphabet": "ca", "diffusion.rates": [[-1, 3], [1, -3]]}
    )
    assert design(settings, np.ones(3), CharTokenizer("abc")).kernel_table == [[-5, 2, 1], [2, -4, 2], [3, 2, -3]]


@pytest.mark.parametrize(
    ("overrides", "phrase"),
    [
        ({"diffusion.kernel": "absorbe"}, "did you mean 'absorb'"),
        ({"diffusion.kernel": "matrix"}, "diffusion.rates"),
        ({"diffusion.kernel": "matrix", "diffusion.rates": [[-1, 1], [2, -2]]}, "does not sum to zero"),
        ({"diffusion.objective": "masking_chain", "diffusion.alphas": [1, 0.2, 0.4, 0]}, "strictly decrease"),
        ({"diffusion.objective": "masking_chain", "diffusion.kernel": "uniform"}, "diffusion.kernel=absorb"),
        ({"diffusion.alphas": [1, 0]}, "unused"),
        ({"diffusion.sigma_max": 5}, "diffusion.schedule=geometric"),
        ({"model.heads": 3}, "model.heads=3"),
        ({"model.convolution": 4}, "odd"),
    ],
)
def test_choices_that_do_not_go_together_are_refused(refused, overrides, phrase):
    with refused(phrase):
        design(micro_settings(overrides), np.ones(2), None)
