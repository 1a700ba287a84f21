"""Data sets that TFDS's own machinery made."""

import json
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds

from jsedd.data.corpus import tokenize
from jsedd.data.sources import Source
from jsedd.data.tokenizers import ByteTokenizer

ROWS = [{"title": f"Title {i}: ", "body": f"body ñ {i}", "label": i % 2, "meta": {"by": f"{i}"}} for i in range(10)]


class Reviews(tfds.core.GeneratorBasedBuilder, skip_registration=True):
    name = "reviews"
    VERSION = tfds.core.Version("1.2.0")
    BUILDER_CONFIGS = (tfds.core.BuilderConfig(name="all"), tfds.core.BuilderConfig(name="numbers"))

    def _info(self):
        features = {"label": tfds.features.ClassLabel(num_classes=2)}
        if self.builder_config.name == "all":
            features |= {"title": tfds.features.Text(), "body": np.str_, "meta": {"by": tfds.features.Text()}}
        return tfds.core.DatasetInfo(
            builder=self, features=tfds.features.FeaturesDict(features), disable_shuffling=True
        )

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples(ROWS), "test": self._generate_examples(ROWS[:2])}

    def _generate_examples(self, rows):
        yield from enumerate({name: row[name] for name in self.info.features} for row in rows)


@pytest.fixture
def reviews(tfds_dir):
    for config in ("all", "numbers"):
        offline = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=2)
        Reviews(data_dir=tfds_dir, config=config, file_format="array_record").download_and_prepare(
            download_config=offline
        )
    return tfds_dir / "reviews/all/1.2.0"


def texts(spec, field="body"):
    return [piece.text for piece in Source(spec, field).pieces()]


def test_any_builders_text_is_read_without_tensorflow(reviews):
    bodies = [row["body"] for row in ROWS]
    assert texts("tfds:reviews") == texts("tfds:reviews/all:1.*.*:train") == bodies
    assert texts("tfds:reviews/all:train[3:7]+test") == bodies[3:7] + bodies[:2]
    assert texts("tfds:reviews:test", "meta/by") == ["0", "1"]
    tokens = tokenize(Source("tfds:reviews:test", "body"), ByteTokenizer())
    assert ByteTokenizer().decode(tokens.ids) == "body ñ 0\nbody ñ 1"
    first, second, *_ = Source("tfds:reviews", "body", prompt_field="title").pieces()
    assert (first.text, first.first, first.prompt, second.first, second.prompt) == ("Title 0: ", 1, 1, 0, 0)
    assert len({Source(f"tfds:reviews:{split}").digest() for split in ("train", "test", "train[:5]", "train[5:]")}) == 4
    assert "tensorflow" not in sys.modules


def test_a_data_set_that_cannot_be_read_gets_its_cure(reviews, refused):
    for spec, field, phrases in [
        ("tfds:lm1b", "", ["not prepared", "`jsedd prepare lm1b`"]),
        ("tfds:imdb_reviews", "", ["not prepared", "`tfds build imdb_reviews --file_format=array_record`"]),
        ("tfds:reviews/other", "", ["not prepared"]),
        ("tfds:reviews:9.0.0", "", ["not prepared"]),
        ("tfds:../reviews", "", ["tfds:NAME[/CONFIG]"]),
        ("tfds:reviews:valid", "body", ["no split 'valid'", "tfds:reviews:test"]),
        ("tfds:reviews/numbers", "", ["no text field among 'label'"]),
        ("tfds:reviews", "", ["'body'", "'title'", "--field"]),
        ("tfds:reviews", "label", ["no field 'label'", "--field"]),
    ]:
        with refused(*phrases):
            texts(spec, field)
    shard = next(reviews.glob("*train*00001-of-*"))
    shard.write_bytes(shard.read_bytes()[:100])
    with refused(shard.name, "damaged", "tfds build"):
        texts("tfds:reviews")


def test_another_format_is_read_once_it_is_converted(reviews, refused):
    info = json.loads((reviews / "dataset_info.json").read_text()) | {"fileFormat": "tfrecord"}
    (reviews / "dataset_info.json").write_text(json.dumps(info))
    with refused("tfrecord", f"`tfds convert_format --dataset_version_dir={reviews} --out_file_format=array_record`"):
        texts("tfds:reviews")
    # This is what that command adds, beside the new files.
    (reviews / "dataset_info.json").write_text(json.dumps(info | {"alternativeFileFormats": ["array_record"]}))
    assert len(texts("tfds:reviews")) == 10
