import numpy as np
import pytest

import tfm
from tests.toy import random_encoder

pytestmark = pytest.mark.peers
TEXTS = ["Angela Merkel met Zoë in New York.", "a dull, lifeless film", "What a wonderful day in 北京!"]


def their_logits(name, head, *texts):
    import torch
    import transformers

    model, report = getattr(transformers, f"AutoModelFor{head}").from_pretrained(name, output_loading_info=True)
    assert not report["missing_keys"]
    inputs = transformers.AutoTokenizer.from_pretrained(name)(*texts, return_tensors="pt", return_offsets_mapping=True)
    offsets = inputs.pop("offset_mapping")[0].tolist()
    with torch.no_grad():
        return [x[0].double() for x in model.eval()(**inputs).values()], inputs, offsets, model.config.id2label


def assert_classifies(name, texts):
    for text, found in zip(texts, tfm.load(name).predict(texts), strict=True):
        (logits,), _, _, labels = their_logits(name, "SequenceClassification", *text.split("\t"))
        wanted = {"label": labels[int(logits.argmax())], "score": float(logits.softmax(0).max())}
        if len(logits) > 1:
            assert list(found.pop("scores").values()) == pytest.approx(logits.softmax(0).tolist(), abs=1e-4)
        assert found == pytest.approx(wanted if len(logits) > 1 else {"score": float(logits)}, abs=1e-4)


def assert_tags(name, text):
    (logits,), inputs, _, labels = their_logits(name, "TokenClassification", text)
    words = inputs.word_ids()
    firsts = [words.index(word) for word in range(max(words[1:-1]) + 1)]
    assert tfm.load(name).predict([text])[0]["tags"] == [labels[int(logits[place].argmax())] for place in firsts]


def assert_answers(name, question, context):
    (starts, ends), inputs, offsets, _ = their_logits(name, "QuestionAnswering", question, context)
    inside = np.flatnonzero(np.array(inputs.sequence_ids()) == 1)
    _, first, last = max((starts[i] + ends[j], i, j) for i in inside for j in inside if 0 <= j - i < 30)
    found = tfm.load(name).predict([(question, context)])[0]
    assert (found["start"], found["end"]) == (offsets[first][0], offsets[last][1])


def test_sentiment():
    assert_classifies("distilbert/distilbert-base-uncased-finetuned-sst-2-english", TEXTS)


def test_reranking():
    assert_classifies("cross-encoder/ms-marco-MiniLM-L6-v2", [f"who met Zoë?\t{text}" for text in TEXTS])


def test_entities():
    assert_tags("dslim/bert-base-NER", " ".join(TEXTS))


def test_answers():
    assert_answers("distilbert/distilbert-base-cased-distilled-squad", "Where did they meet?", " ".join(TEXTS))


@pytest.mark.parametrize(
    "options", [{}, {"positions": "rope", "activation": "relu"}, {"types": 0, "norm_epsilon": 1e-12}]
)
def test_transformers_runs_our_exported_heads(tmp_path, options):
    jobs = {
        "classify": ([("oak", "elm", "a"), ("ant", "bee", "b")], lambda to: assert_classifies(to, ["oak ash\tfly"])),
        "regress": ([("oak", 10), ("ant", 30)], lambda to: assert_classifies(to, ["red fog"])),
        "tag": ([(["oak", "ant"], ["B-X", "O"])], lambda to: assert_tags(to, "oak ant red fog elm")),
        "qa": ([("oak", "red elm", "elm")], lambda to: assert_answers(to, "oak", "red elm fog ant")),
    }
    for kind, (rows, check) in jobs.items():
        model = tfm.finetune(kind, random_encoder(tmp_path, **options), rows, rows, steps=2, learning_rate=0.05)
        model.export(tmp_path / kind)
        check(tmp_path / kind)
