"""Real TFDS data sets, built from files that the tests write. Nothing is downloaded."""

import json

import pytest

import tfm
from tests.toy import QUICK, flags, toy_documents, toy_pairs
from tfm.data.readers.tfds import find_builder, open_tfds

pytestmark = pytest.mark.slow
SPLITS = {"train": toy_pairs(200), "validation": sorted(set(toy_pairs(50, 1)))[:11], "test": toy_pairs(7, 2)}
DOCUMENTS = ["\n".join(sentences) for sentences in toy_documents(80)]


@pytest.fixture(scope="module", autouse=True)
def _data_sets(tmp_path_factory):
    import tensorflow_datasets as tfds

    folder = tmp_path_factory.mktemp("tfds")
    for split, pairs in SPLITS.items():
        (folder / split).write_text(json.dumps([{"en": en, "zh": zh} for en, zh in pairs]))
    (folder / "documents").write_text(json.dumps([{"title": "", "text": text} for text in DOCUMENTS]))

    class ToyTranslate(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")
        BUILDER_CONFIGS = [tfds.core.BuilderConfig(name=name) for name in ("fr-en", "zh-en")]

        def _info(self):
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.Translation(self.builder_config.name.split("-"))
            )

        def _split_generators(self, _):
            return {split: self._generate_examples(split) for split in SPLITS}

        def _generate_examples(self, name):
            yield from enumerate(json.loads((folder / name).read_text()))

    class ToyWiki(ToyTranslate):
        BUILDER_CONFIGS = []

        def _info(self):
            text = tfds.features.Text()
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict({"title": text, "text": text})
            )

        def _split_generators(self, _):
            return {"train": self._generate_examples("documents")}

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TFDS_DATA_DIR", str(folder / "prepared"))
        patch.setattr(tfds.core.constants, "DATA_DIR", str(folder / "prepared"))  # read from there on import
        patch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
        yield


def test_published_data_sets_are_found_by_name_whichever_way_the_pair_is_named():
    assert find_builder("wmt14_translate", ["en", "de"]).builder_config.name == "de-en"
    assert find_builder("wikipedia").name == "wikipedia"
    with pytest.raises(tfm.UserError, match="has no field it"):
        open_tfds("toy_translate", ["en", "it"])


def test_a_translator_trains_and_is_scored_on_splits(command, tmp_path):
    assert sorted(open_tfds("toy_translate", ["en", "zh"])[0]) == sorted(SPLITS["train"])
    data = ["--tfds", "toy_translate", "--languages", "en", "zh"]
    status, _, said = command("train", *data, "--out", tmp_path, "--steps", 2, *flags(QUICK))
    assert (status, "training: 200 pairs" in said, "validation: 11 pairs" in said) == (0, True, True), said
    assert json.loads(command("evaluate", tmp_path, *data[:2], "--split", "test", "--beam", 1)[1])["examples"] == 7


def test_a_validation_table_that_goes_the_other_way_is_read_by_its_header(command, tmp_path):
    (tmp_path / "valid.csv").write_text("zh,en\n红猫。,red cat.\n", encoding="utf-8")
    data = ["--tfds", "toy_translate", "--languages", "en", "zh", "--valid-pairs", tmp_path / "valid.csv"]
    status, _, said = command("train", *data, "--out", tmp_path / "run", "--prepare-only")
    assert (status, "the source is 'en', and the target 'zh'" in said) == (0, True), said


def test_each_record_is_a_document(command, tmp_path):
    status, _, said = command(
        "pretrain", "bert", "--tfds", "toy_wiki", "--out", tmp_path, "--prepare-only", *flags(QUICK)
    )
    assert (status, "training: 76 documents" in said, "held out: 4 documents" in said) == (0, True, True)
