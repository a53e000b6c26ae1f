"""A BERT, with any head that it has, as a folder for transformers or for ONNX Runtime."""

from dataclasses import replace
from typing import Any

from tfm.data.tokenizers.kinds import ForEncoders
from tfm.inference.card import Use, write_card
from tfm.inference.exports import Manifest, Quantization, require_quantization
from tfm.inference.model import Model, require_format
from tfm.interop.huggingface.folders import Published, write_published
from tfm.interop.huggingface.heads import PublishedHead
from tfm.interop.onnx.export import write_onnx
from tfm.runs.own_parts import overrides_of
from tfm.runtime.paths import Path, PathLike, as_path

_EMBED, _PREDICT = "tfm embed . --input lines.txt --out vectors.npy", "tfm predict . --input lines.txt"
USES = {
    "masked_lm": Use("an encoder of text", "feature-extraction", _EMBED),
    "embed": Use("a sentence embedder", "sentence-similarity", _EMBED),
    "classify": Use("a classifier", "text-classification", _PREDICT),
    "regress": Use("a scorer of texts", "text-classification", _PREDICT),
    "tag": Use("a tagger", "token-classification", _PREDICT),
    "rerank": Use("a reranker", "text-ranking", "tfm predict . --input pairs.tsv"),
    "qa": Use("an answerer of questions", "question-answering", "tfm predict . --input questions.tsv"),
}


def export_encoder(
    encoder: Model, out: PathLike, format: str, quantize: Quantization | None, head: PublishedHead | None = None
) -> None:
    require_format(encoder, format, "huggingface", "onnx")
    require_quantization(format, quantize)
    spec, metadata = encoder.spec(), head.metadata if head else {}
    model = Published(encoder.trained_by, spec.model, encoder.params, encoder.tokenizer, spec.limits.length, head)
    facts: dict[str, Any] = {name: metadata[name] for name in ("labels", "prompts") if metadata.get(name)}

    def finish(folder: Path) -> None:
        write_card(folder, encoder, USES[spec.task], format, quantize, facts)
        if format == "onnx":
            exported = replace(spec, tokenizer=ForEncoders.load(folder).digest, facts=metadata)
            Manifest.of(format, quantize, exported).write(folder)

    if format == "onnx":
        write_onnx(as_path(out), model, overrides_of(encoder.module), bool(quantize), finish)
    else:
        write_published(as_path(out), model, overrides_of(encoder.module), finish)
