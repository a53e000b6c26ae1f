"""An English to German run on Multi30k's test 2016: its BLEU, int8's, and how often its export translates alike."""

import argparse
import json
import tempfile
from pathlib import Path

import ctranslate2
import numpy as np
import sacrebleu
import sentencepiece

import tfm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--data", type=Path, required=True)
    arguments = parser.parse_args()
    files = (arguments.data / f"multi30k/test_2016_flickr.{language}" for language in ("en", "de"))
    sources, references = (file.read_text(encoding="utf-8").splitlines() for file in files)
    model = tfm.load(arguments.run)
    found, rounded = model.translate(sources), model.translate(sources, quantize="int8")
    with tempfile.TemporaryDirectory() as folder:
        model.export(folder)
        pieces = sentencepiece.SentencePieceProcessor(f"{folder}/tokenizer.model")
        results = ctranslate2.Translator(folder).translate_batch(
            pieces.encode(sources, out_type=str), beam_size=1, max_batch_size=64
        )
    served = np.array([pieces.decode(result.hypotheses[0]) for result in results])
    report = {
        "bleu": sacrebleu.corpus_bleu(found, [references]).score,
        "chrf": sacrebleu.corpus_chrf(found, [references]).score,
        "bleu_lower_cased": sacrebleu.corpus_bleu(found, [references], lowercase=True).score,
        "bleu_int8": sacrebleu.corpus_bleu(rounded, [references]).score,
        "same_greedy_in_ctranslate2": 100 * np.mean(served == model.translate(sources, beam=1)),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
