import pytest

import tfm

pytestmark = pytest.mark.peers
LINES = ["The cats that he saw were asleep.", "Who should Derek hug after shocking Richard?", "naïve 猫", "word " * 70]


def summed(logits, ids):
    return logits.double().log_softmax(-1).gather(-1, ids[:, None]).sum().item()


def assert_scores(found, expected):
    assert found == [{"log_probability": pytest.approx(total, abs=1e-3), "tokens": n} for total, n in expected]


def loaded(kind, name):
    import transformers

    model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name).eval().requires_grad_(False)
    return model, transformers.AutoTokenizer.from_pretrained(name)


def test_bert_tiny():
    name, expected = "google/bert_uncased_L-2_H-128_A-2", []
    model, tokenizer = loaded("MaskedLM", name)
    for line in LINES:
        ids = tokenizer(line, return_tensors="pt").input_ids[0]
        logits = model(ids.repeat(len(ids), 1).fill_diagonal_(tokenizer.mask_token_id)).logits.diagonal().T
        expected.append((summed(logits[1:-1], ids[1:-1]), len(ids) - 2))
    assert_scores(tfm.load(name).score(LINES), expected)


def test_distilgpt2():
    name, expected = "distilbert/distilgpt2", []
    model, tokenizer = loaded("CausalLM", name)
    for line in LINES:
        ids = tokenizer(tokenizer.bos_token + line, return_tensors="pt").input_ids
        expected.append((summed(model(ids).logits[0, :-1], ids[0, 1:]), ids.shape[1] - 1))
    assert_scores(tfm.load(name).score(LINES), expected)


def test_t5():
    name, prefix, expected = "google-t5/t5-small", "translate English to German: ", []
    model, tokenizer = loaded("Seq2SeqLM", name)
    pairs = [("A dog runs.", "Ein Hund rennt."), (LINES[0], "Die Katzen schliefen.")]
    for source, target in pairs:
        batch = tokenizer(prefix + source, text_target=target, return_tensors="pt")
        expected.append((summed(model(**batch).logits[0], batch.labels[0]), batch.labels.shape[1]))
    assert_scores(tfm.load(name).score(pairs, prefix=prefix), expected)
