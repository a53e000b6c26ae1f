"""The `tokenizer.json` of a published model that has only a SentencePiece file, with the ids that its family gives."""

import re
from collections.abc import Iterator
from typing import Any

import sentencepiece
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from tfm.runtime.paths import Path

T5, FAIRSEQ, DEBERTA = FILES = ("spiece.model", "sentencepiece.bpe.model", "spm.model")
# The numbers of fields in SentencePiece's file: of the model, and of its trainer and its normalizer.
TRAINER, NORMALIZER, MODEL_TYPE, CHARACTER_MAP = 2, 3, 3, 2
UNIGRAM = 1
_VARINT = re.compile(b"[\x80-\xff]{0,9}[\x00-\x7f]")
Pieces = list[tuple[str, float]]


def converted(file: Path, config: dict[str, Any]) -> str:
    """Raises `ValueError` for a file that is not what the family has."""
    content = file.read_bytes()
    fields = dict(protobuf_fields(content))
    if NORMALIZER not in fields:
        raise ValueError("it is cut short: it has no normalizer; download or copy it again")
    if dict(protobuf_fields(fields.get(TRAINER, b""))).get(MODEL_TYPE, UNIGRAM) != UNIGRAM:
        raise ValueError("it is no unigram model; to get a tokenizer.json, save it with transformers' AutoTokenizer")
    model = sentencepiece.SentencePieceProcessor(model_proto=content)
    pieces = [(model.id_to_piece(id), model.get_score(id)) for id in range(len(model))]
    tokenizer = {T5: _t5, FAIRSEQ: _xlm_roberta, DEBERTA: _deberta}[file.name](pieces, config)

    steps: list[Any] = [normalizers.Lowercase()] if file.name == DEBERTA and config.get("do_lower_case") else []
    if character_map := dict(protobuf_fields(fields[NORMALIZER])).get(CHARACTER_MAP):
        steps.append(normalizers.Precompiled(character_map))
    steps += [normalizers.Strip(left=False), normalizers.Replace(Regex(" {2,}"), " ")]
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    return tokenizer.to_str()


def _t5(pieces: Pieces, config: dict[str, Any]) -> Tokenizer:
    sentinels = [f"<extra_id_{n}>" for n in reversed(range(min(config.get("extra_ids", 100), 2**16)))]
    tokenizer = _unigram([*pieces, *_special(*sentinels)], ["<unk>", "<pad>", "</s>", *sentinels])
    return _with_template(tokenizer, "$A </s>", "$A </s> $B </s>")


def _xlm_roberta(pieces: Pieces, config: dict[str, Any]) -> Tokenizer:
    """fairseq put its own special tokens first. XLM-R then left out SentencePiece's, and CamemBERT only its <unk>."""
    if config["tokenizer_class"].startswith("Camembert"):
        pieces = [*_special("<s>NOTUSED", "<pad>", "</s>NOTUSED", "<unk>"), ("<unk>NOTUSED", -100.0), *pieces[1:]]
    else:
        pieces = [*_special("<s>", "<pad>", "</s>", "<unk>"), *pieces[3:]]
    mask = AddedToken("<mask>", lstrip=True, special=True)
    tokenizer = _unigram([*pieces, *_special("<mask>")], ["<unk>", "<s>", "<pad>", "</s>", mask])
    return _with_template(tokenizer, "<s> $A </s>", "<s> $A </s> </s> $B </s>")


def _deberta(pieces: Pieces, config: dict[str, Any]) -> Tokenizer:
    tokenizer = _unigram(pieces, ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]"])
    return _with_template(tokenizer, "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1")


def _special(*names: str) -> Pieces:
    return [(name, 0.0) for name in names]


def _unigram(pieces: Pieces, special: list[Any]) -> Tokenizer:
    """The first of the `special` tokens is the unknown one."""
    tokenizer = Tokenizer(models.Unigram(pieces, [piece for piece, _ in pieces].index(special[0]), False))
    tokenizer.add_special_tokens(special)
    return tokenizer


def _with_template(tokenizer: Tokenizer, single: str, pair: str) -> Tokenizer:
    special = [(name, tokenizer.token_to_id(name)) for name in single.split() if name != "$A"]
    tokenizer.post_processor = processors.TemplateProcessing(single, pair, special)
    return tokenizer


def protobuf_fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """The number of each whole field, and its integer or its bytes."""
    at = 0
    while (tag := _VARINT.match(message, at)) and (head := _VARINT.match(message, tag.end())):
        number, kind = divmod(_integer(tag[0]), 8)
        if kind == 0:
            at = head.end()
            yield number, _integer(head[0])
            continue
        start, size = (head.end(), _integer(head[0])) if kind == 2 else (tag.end(), 8 if kind == 1 else 4)
        if (at := start + size) <= len(message):
            yield number, message[start:at]


def _integer(digits: bytes) -> int:
    return sum((digit & 127) << 7 * n for n, digit in enumerate(digits))
