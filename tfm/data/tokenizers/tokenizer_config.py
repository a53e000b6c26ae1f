"""What the files beside a published vocabulary say of it: its class, its special tokens, and tokens that were added."""

import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any

from tfm.data.readers.text import read_json
from tfm.data.sentences import HAN, UNSPACED_LETTER
from tfm.runtime.paths import Path

FILES = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
# The classes of transformers that run a tokenizer.json as it is. The others lay their options over it.
GENERIC = ("PreTrainedTokenizerFast", "TokenizersBackend")
# The classes that give a model `token_type_ids`, unless their `model_input_names` say otherwise.
WITH_TYPE_IDS = (
    *("Bert", "ConvBert", "Electra", "LayoutLM", "Lxmert", "MobileBert", "SqueezeBert"),
    *("DPRContextEncoder", "DPRQuestionEncoder", "Deberta", "DebertaV2", "FNet"),
)
ROLES = ("pad_token", "unk_token", "cls_token", "sep_token", "mask_token", "bos_token", "eos_token")
# As tokenizer_config.json names them, and as tokenizer.json does.
NORMALIZER_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
LANGUAGE_KEYS = ("src_lang", "tgt_lang", "source_language", "target_language")  # transformers', and ours
_OPTIONS = (
    *("tokenizer_class", "model_input_names", *NORMALIZER_OPTIONS),
    *("add_prefix_space", "extra_ids", "source_lang", "target_lang", "separate_vocabs"),
    *("legacy_behaviour", "language_codes", *LANGUAGE_KEYS),
)


def read_tokenizer_config(folder: Path) -> dict[str, Any]:
    """All of it as one `tokenizer_config.json`, which reads back the same."""
    saved, special, added = (read_json(folder / name) if (folder / name).exists() else {} for name in FILES)
    saved = special | saved
    config = {name: saved[name] for name in _OPTIONS if name in saved}
    config |= {role: _content(saved[role]) for role in ROLES if saved.get(role)}
    others = saved.get("additional_special_tokens") or saved.get("extra_special_tokens") or []
    others = [_content(token) for token in (others.values() if isinstance(others, dict) else others)]
    if others:
        config["additional_special_tokens"] = others
    named = {*others, *map(config.get, ROLES)}
    tokens = {
        str(id): {"content": content, "special": content in named, "normalized": content not in named}
        for content, id in added.items()
    }
    if tokens := tokens | (saved.get("added_tokens_decoder") or {}):
        config["added_tokens_decoder"] = tokens
    return config


def write_tokenizer_config(folder: Path, config: dict[str, Any]) -> None:
    (folder / FILES[0]).write_bytes((json.dumps(config, indent=2) + "\n").encode())


def added_tokens(config: dict[str, Any]) -> set[str]:
    """The texts that the config keeps whole."""
    decoder = config.get("added_tokens_decoder", {})
    return {*(token["content"] for token in decoder.values()), *config.get("additional_special_tokens", ())}


def with_added(
    config: dict[str, Any], tokens: Sequence[str], special: bool, id_of: Callable[[str], int | None], size: int
) -> dict[str, Any]:
    """A word is matched only whole, with the space before it. In a script without spaces, that is anywhere.

    A token that is a piece of the vocabulary keeps that id, and the others are numbered from its `size`.
    """

    def described(token: str) -> dict[str, Any]:
        ends = token[0] + token[-1]
        is_word = not special and not (HAN.search(ends) or UNSPACED_LETTER.search(ends))
        flags = {"single_word": is_word, "lstrip": is_word, "rstrip": False, "normalized": not special}
        return {"content": token, **flags, "special": special}

    new_ids = itertools.count(size)
    added = {str(next(new_ids) if id_of(token) is None else id_of(token)): described(token) for token in tokens}
    return config | {"added_tokens_decoder": config.get("added_tokens_decoder", {}) | added}


def added_words(config: dict[str, Any]) -> dict[str, bool]:
    """The added tokens that are text, and whether each stands between spaces."""
    tokens = config.get("added_tokens_decoder", {}).values()
    return {token["content"]: bool(token.get("single_word")) for token in tokens if token.get("special") is False}


def gives_type_ids(config: dict[str, Any]) -> bool:
    if isinstance(config.get("model_input_names"), list):
        return "token_type_ids" in config["model_input_names"]
    return config["tokenizer_class"].partition("Tokenizer")[0] in WITH_TYPE_IDS


def _content(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else token["content"]
