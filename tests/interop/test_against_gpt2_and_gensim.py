import numpy as np
import pytest

import tfm
from tests.toy import assert_close, pretrain_toy

pytestmark = pytest.mark.peers
PROMPTS = ["The capital of France is", "  naïve 猫🐈\n<|endoftext|>Once", "1, 2, 3,"]


def assert_agrees(ours, name, new_tokens):
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    for prompt, text in zip(PROMPTS, ours.generate(PROMPTS, temperature=0, max_tokens=new_tokens), strict=True):
        ids = tokenizer(prompt, return_tensors="pt").input_ids
        assert ours.tokenizer.encode(prompt) == ids[0].tolist()
        with torch.no_grad():
            assert_close(ours.module.apply(ours.params, tfm.Tokens.pad(ids.tolist())), model(ids).logits.numpy(), 1e-4)
        written = model.generate(ids, do_sample=False, max_new_tokens=new_tokens, attention_mask=torch.ones_like(ids))
        assert text == tokenizer.decode(written[0, ids.shape[1] :], skip_special_tokens=True)


def test_distilgpt2():
    assert_agrees(tfm.load("distilbert/distilgpt2"), "distilbert/distilgpt2", 30)


@pytest.mark.parametrize("preset", ["tiny", "mini", "base"])
def test_each_presets_architecture_exports(tmp_path, preset):
    ours = pretrain_toy("gpt", tmp_path, 30, preset=preset, learning_rate=0.01, max_length=64)
    ours.export(tmp_path / "hf")
    assert_agrees(ours, tmp_path / "hf", 8)


def test_gensim_reads_our_vectors_and_we_read_its(tmp_path):
    from gensim.models import KeyedVectors

    ours = pretrain_toy("word2vec", tmp_path, 50)
    ours.export(tmp_path / "ours.txt")
    theirs = KeyedVectors.load_word2vec_format(tmp_path / "ours.txt")
    theirs.save_word2vec_format(str(tmp_path / "theirs.txt"))
    np.testing.assert_array_equal(tfm.load(tmp_path / "theirs.txt").vectors, ours.vectors)
    found = {entry["word"]: entry["score"] for entry in ours.analogy("oak", "elm", "red", top_k=5)}
    assert found == pytest.approx(dict(theirs.most_similar(["elm", "red"], ["oak"], topn=5)), abs=1e-5)
