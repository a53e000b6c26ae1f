"""Hugging Face's layout of a model, whatever its family: read and written with no PyTorch."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import safetensors.numpy

from tfm.data.readers.text import read_json
from tfm.data.tokenizers import tokenizer_config
from tfm.data.tokenizers.byte_pairs import BytePairs
from tfm.data.tokenizers.kinds import ForEncoders, ForTranslators
from tfm.errors import UserError
from tfm.interop.huggingface import bert, gpt2, marian, modernbert, roberta, sentence_transformers, t5, vocabularies
from tfm.interop.huggingface.heads import SUFFIXES, PublishedHead, read_head
from tfm.interop.huggingface.hub import CONFIG, GENERATION_CONFIG
from tfm.interop.huggingface.layout import Fields, Layout, unsupported
from tfm.interop.huggingface.translators import TranslatorLayout, require_our_search
from tfm.interop.huggingface.weights import WEIGHTS, Tensors
from tfm.interop.limits import own_parts
from tfm.layers.config import TransformerConfig
from tfm.models.bert import HEADS
from tfm.models.heads import HEAD
from tfm.runtime.console import say
from tfm.runtime.devices import Params
from tfm.runtime.paths import Path, new_folder

LAYOUTS: dict[str, Layout] = {
    layout.model_type: layout
    for layout in (
        bert.BertLayout(),
        bert.RoFormerLayout(),
        bert.DistilBertLayout(),
        roberta.RobertaLayout(),
        roberta.XlmRobertaLayout(),
        roberta.CamembertLayout(),
        modernbert.ModernBertLayout(),
        gpt2.Gpt2Layout(),
        marian.MarianLayout(),
        t5.T5Layout(),
    )
}
# These find a text's words with a program of their own, of which their files say nothing.
SEGMENTING = ("BertJapanese", "RoFormer", "RoCBert", "Bertweet", "Phobert", "Bartpho", "Flaubert", "Cpm")


class Published(NamedTuple):
    task: str
    config: Any
    params: Params
    tokenizer: Any
    length: int  # the most tokens that it takes
    head: PublishedHead | None = None
    prefix: str | None = ""  # of a translator's sources; None if it needs one and does not say which


def require_supported(folder: Path) -> tuple[Layout, Any]:
    """A model's family and config, from its `config.json` alone: so it can be refused before its weights are here."""
    saved = read_json(folder / CONFIG)
    model_type = saved.get("model_type", "bert")
    if not (layout := LAYOUTS.get(str(model_type))):
        raise UserError(f"{folder / CONFIG} describes a {model_type} model; tfm reads {', '.join(LAYOUTS)}")
    return layout, layout.read_config(saved, folder / CONFIG)


def read_published(folder: Path) -> Published:
    layout, config = require_supported(folder)
    saved = read_json(folder / CONFIG)
    tokenizer_class, length = _read_tokenizer_options(folder, layout, saved, config.max_length)
    tensors = Tensors(folder, layout.spelling)
    layout.require_blocks(config, tensors)
    if isinstance(layout, TranslatorLayout):
        config = config.updated({"tied_output": layout.ties_output(saved, config, tensors)})
    layout.require_tied(config, tensors)
    # Before the tokenizer, which may be large too: a table is in memory twice while it is read.
    params = layout.read_params(saved, tensors, layout.shapes(config, tensors), layout.names(config))

    tokenizer: Any
    head, prefix = None, None
    if isinstance(layout, TranslatorLayout):
        tokenizer = ForTranslators.load(folder, tokenizer_class)
        file = folder / GENERATION_CONFIG if (folder / GENERATION_CONFIG).exists() else folder / CONFIG
        require_our_search(read_json(file), tokenizer, file)
        needs_prefix = isinstance(layout, t5.T5Layout) and saved.get("task_specific_params")
        prefix = saved.get("prefix") or (None if needs_prefix else "")
    elif isinstance(layout, bert.BertLayout):
        tokenizer = ForEncoders.load(folder, tokenizer_class)
        if config.types > 1:
            options = tokenizer_config.read_tokenizer_config(folder) | {"tokenizer_class": tokenizer_class}
            config = config.updated({"type_ids": tokenizer_config.gives_type_ids(options)})
        if not (head := read_head(layout, saved, config, tensors)):
            length = min(max(length, sentence_transformers.read_length(folder) or 0), config.max_length)
            head = sentence_transformers.read_modules(folder, config.width, length)
    elif (folder / sentence_transformers.MODULES).exists():
        raise UserError(
            f"{folder} has a {sentence_transformers.MODULES} for a GPT-2, which tfm does not support; "
            "to use the model without its modules, remove that file from a copy of the folder"
        )
    else:
        tokenizer = BytePairs.load(folder)
    vocabularies.require_whole(folder, len(tokenizer), config.vocab_size)
    return Published(layout.task, config, {"params": params}, tokenizer, length, head, prefix)


def _read_tokenizer_options(folder: Path, layout: Layout, saved: Fields, positions: int) -> tuple[str, int]:
    """Its class, and the most tokens that the model takes: one that was trained on fewer than its positions says so."""
    file = folder / tokenizer_config.FILES[0]
    options = read_json(file) if file.exists() else {}
    name = str(options.get("tokenizer_class") or saved.get("tokenizer_class") or layout.tokenizer_class)
    if "auto_map" in options or name.partition("Tokenizer")[0] in SEGMENTING:
        raise unsupported(folder, "tokenizer_class", name)
    length = options.get("model_max_length")
    return name, length if isinstance(length, int) and 4 <= length < positions else positions


def layout_for(config: TransformerConfig) -> Layout:
    """The nearest, which may still have obstacles."""
    candidates = [layout for layout in LAYOUTS.values() if isinstance(config, layout.config)]
    return min(candidates, key=lambda layout: len(layout.obstacles(config)))


def obstacles(config: TransformerConfig, overrides: Mapping[str, Any]) -> list[str]:
    """The options of a model that no stock class of transformers can express."""
    return layout_for(config).obstacles(config) + own_parts(overrides)


def write_published(out: Path, model: Published, overrides: Mapping[str, Any]) -> None:
    config, tokenizer, head = model.config, model.tokenizer, model.head
    if found := obstacles(config, overrides):
        raise UserError(f"transformers has no class for a model with {' and '.join(found)}")
    layout = layout_for(config)
    params = _kept(layout, model.params["params"], head)
    fields = layout.their_fields(config, tokenizer.pad_id) | {"architectures": [layout.architecture(params)]}
    tensors = layout.write_params(params, layout.names(config), fields)
    tensors |= layout.more_tensors(config, tensors)
    options: Fields = {"model_max_length": model.length}
    files = {CONFIG: fields}

    if isinstance(layout, TranslatorLayout):
        ids = {"decoder_start_token_id": tokenizer.start_id, "eos_token_id": tokenizer.end_id}
        fields |= ids | {"forced_eos_token_id": tokenizer.end_id} | ({"prefix": model.prefix} if model.prefix else {})
        search = {"pad_token_id": tokenizer.pad_id, "bad_words_ids": [[tokenizer.pad_id]], "max_length": model.length}
        files[GENERATION_CONFIG] = ids | search
    elif isinstance(layout, bert.BertLayout):
        start, end = tokenizer.cls_id, tokenizer.sep_id
        fields |= {"bos_token_id": start, "cls_token_id": start, "eos_token_id": end, "sep_token_id": end}
        options |= encoder_tokenizer_options(model)
        if head and head.kind in SUFFIXES:
            tensors |= layout.write_params(head.params, layout.head_names(head.kind), fields)
            fields |= head.fields() | {"architectures": [layout.stem + SUFFIXES[head.kind]]}

    with new_folder(out, last=CONFIG) as folder:
        for name, content in files.items():
            (folder / name).write_text(json.dumps(content, indent=2) + "\n")
        (folder / WEIGHTS).write_bytes(safetensors.numpy.save(tensors, {"format": "pt"}))
        tokenizer.save(folder, **options)
        if head and head.kind == "vector":
            sentence_transformers.write_modules(folder, head, config.width)


def encoder_tokenizer_options(model: Published) -> Fields:
    type_ids = ["token_type_ids"] if model.config.reads_type_ids else []
    options: Fields = {"model_input_names": ["input_ids", *type_ids, "attention_mask"]}
    if model.head and model.head.kind == "token":  # each word was read after a space
        options["add_prefix_space"] = True
    return options


def _kept(layout: Layout, params: Params, head: PublishedHead | None) -> Params:
    """A task's head takes the place of the pretraining ones."""
    if not isinstance(layout, bert.BertLayout):
        return params
    dropped = {HEAD, *HEADS} if head and head.kind in SUFFIXES else {HEAD}
    if lacking := {part for part in HEADS if part in params} - {*dropped, *layout.heads_it_has()}:
        names = " or ".join(part.replace("_", "-") for part in HEADS if part in lacking)
        say(f"{layout.stem} has no {names} head, so the export leaves that out")
    return {name: part for name, part in params.items() if name not in dropped | lacking}
