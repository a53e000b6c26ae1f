"""Opens whichever tokenizer a folder holds, of those that an encoder or a translator can use."""

import contextlib
from collections.abc import Iterator
from typing import Any

from tokenizers import AddedToken, processors
from tokenizers.implementations import ByteLevelBPETokenizer

from tfm.data.tokenizers import (
    byte_pairs,
    from_sentence_piece,
    marian,
    pipeline,
    sentence_piece,
    tokenizer_config,
    wordpiece,
)
from tfm.data.tokenizers.multilingual import M2MPieces, Multilingual
from tfm.data.tokenizers.protocol import EncoderTokenizer, TranslatorTokenizer
from tfm.errors import UserError, first_line
from tfm.runtime.paths import Path, PathLike, as_path, on_disk

FILES = (*wordpiece.FILES, *byte_pairs.FILES, *marian.FILES, *from_sentence_piece.FILES, *tokenizer_config.FILES)


class ForEncoders:
    files = (pipeline.FILE, tokenizer_config.FILES[0])

    @staticmethod
    def load(path: PathLike, published_class: str | None = None) -> EncoderTokenizer:
        """From a vocabulary's file, or a folder with one. A published model's has the class that transformers uses."""
        file = _first_of(
            path, pipeline.FILE, "vocab.txt", "vocab.json", from_sentence_piece.FAIRSEQ, from_sentence_piece.DEBERTA
        )
        with _explained(file):
            config: dict[str, Any] = {"tokenizer_class": published_class or tokenizer_config.GENERIC[0]}
            config |= tokenizer_config.read_tokenizer_config(file.parent)
            if file.name in from_sentence_piece.FILES:
                return pipeline.EncoderPipeline(from_sentence_piece.converted(file, config), config)
            if file.name == "vocab.json":
                return pipeline.EncoderPipeline(_roberta_json(file.parent), config)
            if file.suffix == ".json":
                text = file.read_bytes().decode("utf-8-sig")
                is_plain = wordpiece.is_plain(text)
                if is_plain and published_class in tokenizer_config.GENERIC:  # which follows the file's template
                    is_plain = wordpiece.has_berts_template(text, tokenizer_config.gives_type_ids(config))
                if not is_plain:
                    return pipeline.EncoderPipeline(text, config)
            plain = wordpiece.WordPiece.load(file)
            if tokenizer_config.added_tokens(config) <= set(wordpiece.SPECIAL):
                return plain
            return pipeline.EncoderPipeline(plain.text, config)


class ForTranslators:
    files = (sentence_piece.FILE, pipeline.FILE, marian.FILES[0], M2MPieces.files[0], from_sentence_piece.T5)

    @staticmethod
    def load(path: PathLike, default_class: str = "T5Tokenizer") -> TranslatorTokenizer:
        """From a SentencePiece model, a `tokenizer.json`, or a folder with a translator's files."""
        file = _first_of(path, *ForTranslators.files)
        if file.suffix != ".json" and (file.name == sentence_piece.FILE or not as_path(path).is_dir()):
            return sentence_piece.SentencePiece.load(file)
        with _explained(file):
            config = {"tokenizer_class": default_class} | tokenizer_config.read_tokenizer_config(file.parent)
            if file.name == marian.FILES[0]:
                return marian.MarianPieces(_contents(file.parent, marian.FILES), config)
            if config["tokenizer_class"] == M2MPieces.published_class:
                return Multilingual(M2MPieces(_contents(file.parent, M2MPieces.files), config))
            is_json = file.suffix == ".json"
            text = file.read_bytes().decode("utf-8-sig") if is_json else from_sentence_piece.converted(file, config)
            pieces = pipeline.TranslatorPipeline(text, config)
            return Multilingual(pieces) if config["tokenizer_class"].startswith("Nllb") else pieces


def _contents(folder: Path, names: tuple[str, ...]) -> list[bytes]:
    return [(folder / name).read_bytes() for name in names]


def _first_of(path: PathLike, *names: str) -> Path:
    if not as_path(path).is_dir():
        return as_path(path)
    for name in names:
        if (as_path(path) / name).exists():
            return as_path(path) / name
    raise UserError(f"{path} has no {' or '.join(names)}")


@contextlib.contextmanager
def _explained(file: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # tokenizers raises the bare Exception, and any part of a file may be of any type
        raise UserError(f"the tokenizer in {file} cannot be used: {first_line(error)}") from None


def _roberta_json(folder: Path) -> str:
    """From the older `vocab.json` and `merges.txt`."""
    with on_disk(folder, byte_pairs.FILES) as local:
        tokenizer: Any = ByteLevelBPETokenizer(str(local / "vocab.json"), str(local / "merges.txt"))
    start, end = ((name, tokenizer.token_to_id(name)) for name in ("<s>", "</s>"))
    tokenizer.post_processor = processors.RobertaProcessing(end, start, add_prefix_space=False)
    tokenizer.add_special_tokens(["<s>", "<pad>", "</s>", "<unk>", AddedToken("<mask>", lstrip=True, special=True)])
    return tokenizer.to_str()
