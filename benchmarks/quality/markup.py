"""What a translator makes of tags and of a glossary.

`tags` translates the segments of software help that have tags. `glossary` makes one from Multi30k's `val`.
"""

import argparse
import gzip
import html
import json
import re
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

import tfm
from tfm.data.readers.glossary import Glossary
from tfm.metrics.texts import kept_scores, score, sentence_chrf
from tfm.runtime.process import use_each_core

TAG, INNERMOST = re.compile(r"</?\w+>"), re.compile(r"<(\w+)>([^<]*)</\1>")
SHORT, TRIAL = 200, 150  # characters, and segments
LEAST_DICE = 0.6


def tagged_segments(data: Path, language: str) -> list[tuple[str, str]]:
    files = (data / f"help_xml/en{language}_{side}_dev.json.gz" for side in ("en", language))
    sources, targets = (json.loads(gzip.decompress(file.read_bytes()))["text"] for file in files)
    return [(source, targets[id]) for id, source in sources.items() if TAG.search(source)]


def bare(segment: str) -> str:
    return html.unescape(TAG.sub("", segment))


def is_comparable(source: str, reference: str) -> bool:
    return [name for name, _ in INNERMOST.findall(source)] == [name for name, _ in INNERMOST.findall(reference)]


def trial_numbers(pairs: list[tuple[str, str]]) -> list[int]:
    return [n for n, pair in enumerate(pairs) if len(pair[0]) < SHORT and is_comparable(*pair)][:TRIAL]


def inside_tags(translation: str, reference: str) -> list[float]:
    """The chrF of the text in each innermost tag. Tags of one name are compared in their order."""
    found = defaultdict(list)
    for name, text in INNERMOST.findall(translation):
        found[name].append(text)
    return [sentence_chrf(found[x].pop(0) if found[x] else "", text) for x, text in INNERMOST.findall(reference)]


def is_well_formed(segment: str) -> bool:
    try:
        return ElementTree.fromstring(f"<segment>{segment}</segment>") is not None
    except ElementTree.ParseError:
        return False


def tags(translate, arguments: argparse.Namespace) -> dict:
    pairs = tagged_segments(arguments.data, arguments.language)
    sources, references = zip(*pairs, strict=True)
    found, plain = translate(sources), translate([bare(source) for source in sources], markup="none")
    kept = [
        Counter(TAG.findall(a)) == Counter(TAG.findall(b)) and is_well_formed(b)
        for a, b in zip(sources, found, strict=True)
    ]
    return {
        "segments": len(pairs),
        "kept_and_well_formed": sum(kept),
        "bleu": score(list(map(bare, found)), list(map(bare, references)))["bleu"],
        "bleu_of_bare_text": score(plain, list(map(bare, references)))["bleu"],
        "chrf_inside_tags": np.mean([x for n in trial_numbers(pairs) for x in inside_tags(found[n], references[n])]),
    }


def glossary(translate, arguments: argparse.Namespace) -> dict:
    """Of nouns that the model never writes unaided for a line that has them.

    A noun is a capitalised word inside a German sentence, and its term is the English word that it mostly stands with.
    """
    train, val = (
        [(arguments.data / f"multi30k/{part}.{side}").read_text(encoding="utf-8").splitlines() for side in ("en", "de")]
        for part in ("train", "val")
    )
    words = [set(re.findall(r"[a-z]{3,}", line.lower())) for line in train[0] + val[0]]
    nouns = [set(re.findall(r"(?<=\w )[A-ZÄÖÜ]\w{3,}", line)) for line in train[1] + val[1]]
    counts = Counter(word for some in (*words, *nouns) for word in some)
    together = Counter((a, b) for some, others in zip(words, nouns, strict=True) for a in some for b in others)
    unaided, terms, written = translate(val[0]), {}, set()
    for some, others, translation in zip(words[len(train[0]) :], nouns[len(train[0]) :], unaided, strict=True):
        for noun in sorted(others):
            dice, word = max((2 * together[a, noun] / (counts[a] + counts[noun]), a) for a in some)
            if dice > LEAST_DICE:
                terms.setdefault(word, noun)
                written |= {word} if noun in translation else set()
    terms = {word: noun for word, noun in terms.items() if word not in written}
    found = translate(val[0], glossary=terms)
    kept = kept_scores(val[0], found, Glossary.of(terms))["terms_kept"]
    scores = {"bleu": score(found, val[1])["bleu"], "bleu_unaided": score(unaided, val[1])["bleu"]}
    return {"terms": len(terms), "terms_kept": kept} | scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("tags", "glossary"))
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets that docs/results.md names")
    parser.add_argument("--model", help="a run from English; t5-small if not given")
    parser.add_argument("--language", default="de", help="of the help's translations")
    arguments = parser.parse_args()
    use_each_core()  # as the `tfm` command does
    model = tfm.load(arguments.model or "google-t5/t5-small")
    translate = partial(model.translate, prefix=None if arguments.model else "translate English to German:")
    print(json.dumps({"tags": tags, "glossary": glossary}[arguments.what](translate, arguments)))


if __name__ == "__main__":
    main()
