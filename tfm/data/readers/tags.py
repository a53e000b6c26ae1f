"""Tagging schemes. IOB1, IOB2, IOBES, BILOU and BMES all become IOB2, with their marks before the kind or after it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

OUTSIDE = "O"
_MARKED = re.compile(r"([BIESLUM])(?:[-_](.+))?", re.IGNORECASE)
_SUFFIXED = re.compile(r"(.+)[-_]([BIESLUM])", re.IGNORECASE)
_OTHER_OUTSIDES = ("-", "_")


class Entity(NamedTuple):
    kind: str
    first: int
    end: int


def is_entity_tag(tag: str) -> bool:
    return tag.upper() == OUTSIDE or bool(_MARKED.fullmatch(tag))


def marks_entities(tags: Iterable[str]) -> bool:
    """Whether most kinds of tag say where an entity begins or goes on. Bare B, M, E and S segment words instead."""
    kinds = set(tags)
    typed = [tag for tag in kinds if is_entity_tag(tag) and len(tag) > 1]
    return 2 * len(typed) >= len(kinds) or {tag.upper() for tag in kinds} == {"B", "I", OUTSIDE}


def usual_spellings(tags: Iterable[str]) -> dict[str, str]:
    """Of tags that mark entities in another way: `B-PER` for `PER-B`, and `O` for `-`."""
    kinds = set(tags)
    outside = dict.fromkeys(kinds.intersection(_OTHER_OUTSIDES), OUTSIDE)
    kinds = {tag for tag in kinds if tag not in outside and tag.upper() != OUTSIDE}
    if marks_entities(kinds):
        return outside
    moved = {tag: f"{match[2].upper()}-{match[1]}" for tag in kinds if (match := _SUFFIXED.fullmatch(tag))}
    has_roles = any(tag[0] in "BI" for tag in moved.values()) or all(tag[0] in "SU" for tag in moved.values())
    return moved | outside if 2 * len(moved) > len(kinds) and has_roles else {}


def lacks_prefixes(tags: Iterable[str]) -> bool:
    """Whether these are entities' bare kinds, as in `PER PER O`. Among parts of speech, an `O` is not the commonest."""
    counts = Counter(tags)
    return len(counts) > 1 and counts.most_common(1)[0][0] == OUTSIDE and not marks_entities(counts)


def with_prefixes(sentences: Sequence[Sequence[str]]) -> list[tuple[str, ...]]:
    """A run of one kind is one entity. Tags that are all such as B, I and O already say where entities are."""
    kinds = {tag for tags in sentences for tag in tags} - {OUTSIDE}
    if all(map(is_entity_tag, kinds)) and kinds & {"B", "I"}:
        return [iob2(tags) for tags in sentences]
    bare = {kind for kind in kinds if len(kind) == 1 or not is_entity_tag(kind)}
    return [tuple(f"I-{tag}" if tag in bare else tag for tag in tags) for tags in sentences]


def entities(tags: Sequence[str]) -> list[Entity]:
    """As in CoNLL's own scoring, an inside tag that goes on with nothing begins an entity."""
    found: list[Entity] = []
    may_grow = False
    for place, tag in enumerate(tags):
        match = _MARKED.fullmatch(tag)
        role, kind = (match[1].upper(), match[2] or "entity") if match else (OUTSIDE, "")
        if role in "IMEL" and may_grow and found[-1].kind == kind:
            found[-1] = found[-1]._replace(end=place + 1)
        elif match:
            found.append(Entity(kind, place, place + 1))
        may_grow = role in "BIM"
    return found


def iob2(tags: Sequence[str]) -> tuple[str, ...]:
    result = [OUTSIDE] * len(tags)
    for kind, first, end in entities(tags):
        result[first:end] = [f"B-{kind}", *[f"I-{kind}"] * (end - first - 1)]
    return tuple(result)
