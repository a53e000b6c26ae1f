"""Sentence pairs and documents from TensorFlow Datasets, which reads prepared data without TensorFlow."""

import contextlib
import importlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from tfm.data.chunks import chunked
from tfm.data.readers.documents import Prose
from tfm.data.readers.text import fingerprint
from tfm.data.readers.wrapping import unwrapped
from tfm.errors import UserError, first_line
from tfm.runtime.extras import require

VALIDATION_SPLITS = ("validation", "valid", "dev")


def find_builder(name: str, languages: Sequence[str] = ()) -> Any:
    """With `languages`, the configuration for that pair, whichever way round TFDS names it."""
    require("tensorflow_datasets", "tfds", "--tfds")
    import tensorflow_datasets as tfds

    # TFDS registers these data sets when their packages are imported, and imports those only lazily.
    for package in ("text", "translate"):
        importlib.import_module(f"tensorflow_datasets.{package}")
    base, colon, version = name.partition(":")
    pairs = [
        f"{base}/{'-'.join(pair)}{colon}{version}" for pair in (languages, languages[::-1]) if pair and "/" not in base
    ]
    faults = []
    for candidate in [*pairs, name]:
        try:
            return tfds.builder(candidate)
        except Exception as error:  # not found, no such configuration, or a fault in the data set's own code
            faults.append(error)
    raise UserError(f"TFDS cannot open {name}: {first_line(faults[-1])}")


class Split:
    """The records of one split, any number of times. A data set that is not on disk is downloaded and prepared."""

    def __init__(self, builder: Any, split: str, fields: Sequence[str]) -> None:
        self.builder, self.split, self.fields = builder, split, list(fields)
        features = builder.info.features
        # Some data sets keep their languages one level down.
        self._inside = "translation" in features and fields[0] not in features
        known = list((features["translation"] if self._inside else features).keys())
        if missing := [field for field in fields if field not in known]:
            raise UserError(f"{builder.info.full_name} has no field {missing[0]}, only {', '.join(known)}")
        with self._reporting("prepare"):
            if not builder.is_prepared():
                with contextlib.redirect_stdout(sys.stderr):
                    builder.download_and_prepare(file_format="array_record")
        if split.partition("[")[0] not in builder.info.splits:
            raise UserError(f"{builder.info.full_name} has no split {split}, only {', '.join(builder.info.splits)}")

    def __str__(self) -> str:
        return f"the {self.split} split of {self.builder.info.full_name}"

    def fingerprint(self) -> list[Any]:
        return [fingerprint(self.builder.info.splits[self.split].filepaths), self.split, self.fields]

    def texts(self) -> Iterator[list[str]]:
        import tensorflow_datasets as tfds

        with self._reporting("read"):
            if self.builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
                source = self.builder.as_data_source(self.split)
                records = (record for some in chunked(range(len(source)), 1024) for record in source.__getitems__(some))
            else:  # TFRecord files need TensorFlow
                records = tfds.as_numpy(self.builder.as_dataset(self.split))
            for record in records:
                yield [(record["translation"] if self._inside else record)[field].decode() for field in self.fields]

    @contextlib.contextmanager
    def _reporting(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the network's, a missing optional library's, or a damaged file's
            raise UserError(f"TFDS cannot {action} {self}: {first_line(error)}") from None


class TfdsPairs(Split):
    @property
    def languages(self) -> list[str]:
        return self.fields

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return ((source.strip(), target.strip()) for source, target in self.texts())


class TfdsDocuments(Split, Prose):
    """A record is a document, and each of its lines a paragraph."""

    def fingerprint(self) -> list[Any]:
        return [*super().fingerprint(), self.unwraps]

    def __iter__(self) -> Iterator[tuple[int, str]]:
        for number, text in enumerate(text for (text,) in self.texts() if text.strip()):
            lines = map(str.rstrip, text.split("\n"))
            yield from ((number, line.strip()) for line in (unwrapped(lines) if self.unwraps else lines) if line)


def open_tfds(name: str, languages: Sequence[str] | None, split: str = "train") -> tuple[Any, Any]:
    """That split, and the validation split if there is one: pairs given `languages`, and documents without."""
    if languages is not None and (isinstance(languages, str) or len(set(languages)) != 2):
        raise UserError("--tfds needs --languages with the source's and the target's, such as --languages en de")
    builder = find_builder(name, languages or ())
    kind, fields = (TfdsPairs, languages) if languages else (TfdsDocuments, ["text"])
    data = kind(builder, split, fields)
    valid = next((name for name in VALIDATION_SPLITS if name in builder.info.splits), None)
    return data, valid and kind(builder, valid, fields)
