"""Prints a few translations by an English-source run, and its score on the pairs that it held out."""

import sys

import tfm

SENTENCES = [
    "I like cats.",
    "Where is the station?",
    "She is reading a book.",
    "I don't know what to do.",
    "We will go to school tomorrow.",
    "Do you want to drink some tea?",
]

translator = tfm.load(sys.argv[1])
scores = translator.evaluate(translator.folder / "valid.source", translator.folder / "valid.target", beam=1)
for sentence, translation in zip(SENTENCES, translator.translate(SENTENCES), strict=True):
    print(f"{sentence:<34}{translation}")
print(f"held-out greedy BLEU {scores['bleu']:.1f}, chrF {scores['chrf']:.1f}, on {scores['examples']} sentences")
