"""The characters of the training targets that a published vocabulary cannot spell."""

import functools
from collections import Counter
from collections.abc import Iterable

from tfm.data.readers.pairs import Pair, located
from tfm.data.tokenizers.protocol import UNKNOWN_MARK, TranslatorTokenizer
from tfm.runtime.console import counted, listed, quoted, warn

SHOWN = 30  # characters


def warn_of_unwritable(pairs: Iterable[Pair], tokenizer: TranslatorTokenizer) -> None:
    unknown_ids = set(tokenizer.ids_of("unknown"))

    @functools.cache
    def is_unwritable(character: str) -> bool:
        return not unknown_ids.isdisjoint(*tokenizer.encode_targets([character]))

    counts: Counter[str] = Counter()
    first, affected = None, 0
    for file, line, (_, target) in located(pairs):
        if lacking := sorted(filter(is_unwritable, set(target))):
            counts.update(lacking)
            first = first or f"{file}, line {line}, {quoted(target)}"
            affected += 1
    if first:
        characters = listed([character for character, _ in counts.most_common()], SHOWN)
        warn(
            f"this model's vocabulary cannot write {characters}, so it will learn {UNKNOWN_MARK} in their place "
            f"({counted(affected, 'target')} in all); the first is of {first}"
        )
