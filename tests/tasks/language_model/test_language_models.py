import json
import pickle
import random
import re

import jax
import numpy as np
import pytest

import tfm
from tests.toy import TOPICS, assert_close, assert_same, pretrain_toy, random_encoder, write_documents
from tfm.data.datasets.batches import EMPTY_ROW
from tfm.data.datasets.windows import Window, WindowRows
from tfm.inference.model import Provenance
from tfm.runs.spec import TextLimits
from tfm.sklearn import Embedder

WORDS = [(word, topic) for topic, words in enumerate(TOPICS) for word in words.split()]


@pytest.fixture(scope="module")
def gpt(tmp_path_factory):
    return pretrain_toy("gpt", tmp_path_factory.mktemp("gpt"), 200, learning_rate=0.01)


@pytest.fixture(scope="module")
def elmo(tmp_path_factory):
    return pretrain_toy("elmo", tmp_path_factory.mktemp("elmo"), 150, learning_rate=0.02)


def test_greedy_text_is_what_the_whole_model_gives_a_token_at_a_time(gpt):
    prompts, apply = ["oak elm", "rain snow wind fog hail rain. snow wind", ""], jax.jit(gpt.module.apply)
    for prompt, found in zip(prompts, gpt.generate(prompts, temperature=0, max_tokens=6), strict=True):
        ids, new = gpt.tokenizer.encode(prompt) or [gpt.tokenizer.end_id], []
        while len(new) < 6 and gpt.tokenizer.end_id not in new:
            new.append(int(apply(gpt.params, tfm.Tokens.pad([ids + new], 32))[0, len(ids + new) - 1].argmax()))
        assert found == gpt.tokenizer.decode(new).removesuffix("<|endoftext|>")
    assert gpt.generate(prompts, temperature=0, max_tokens=1)[0] == " pine"


@pytest.mark.slow
def test_samples_follow_the_seed_and_the_line_and_not_the_batch(gpt, command):
    prompts = ["oak elm", "oak elm", "red blue green " * 20, "ant"]
    found = gpt.generate(prompts, seed=1, temperature=2)
    assert found == gpt.generate(prompts, seed=1, temperature=2, batch_size=1)
    assert len({*found, *gpt.generate(prompts, seed=2, temperature=2)}) == 8
    _, out, err = command("generate", gpt.folder, "--seed", 1, "--temperature", 2, "--json", stdin="\n".join(prompts))
    assert [json.loads(line)["text"] for line in out.split("\n")[:-1]] == found
    assert "is longer than the 32 tokens" in err


def test_a_text_goes_on_past_the_models_length(gpt):
    params = jax.device_get(gpt.params)
    params["params"]["embedding"]["table"] = params["params"]["embedding"]["table"].copy()
    params["params"]["embedding"]["table"][gpt.tokenizer.end_id] = 0
    endless = tfm.Generator.assemble(gpt.tokenizer, gpt.module, params, TextLimits(32), Provenance(gpt.folder))
    assert len(gpt.tokenizer.encode(endless.generate(["oak elm"], temperature=0, max_tokens=70)[0])) == 70


def test_perplexity_is_that_of_the_logits(gpt, tmp_path, command):
    texts, end = ["oak elm pine. birch ash.", "red blue."], gpt.tokenizer.end_id
    losses = []
    for text in texts:
        ids = [end, *gpt.tokenizer.encode(text), end]
        log_probs = jax.nn.log_softmax(jax.jit(gpt.module.apply)(gpt.params, tfm.Tokens.pad([ids], 32)))[0]
        losses += [-log_probs[place, id] for place, id in enumerate(ids[1:])]
    _, out, _ = command("evaluate", gpt.folder, "--data", write_documents(tmp_path / "t", [[text] for text in texts]))
    wanted = {"loss": np.mean(losses), "perplexity": np.exp(np.mean(losses)), "tokens": len(losses), "examples": 2}
    assert json.loads(out) == pytest.approx(wanted, rel=1e-4)


def test_gpt_exports_loads_again_and_shows_causal_attention(gpt, tmp_path):
    gpt.export(tmp_path / "hf")
    loaded = tfm.load(tmp_path / "hf")
    assert_same(loaded.params, gpt.params)
    assert loaded.tokenizer.digest == gpt.tokenizer.digest
    seen = loaded.attention("oak elm pine")
    assert seen.queries["decoder"] == ["oak", " elm", " pine"]
    assert ((seen.weights["decoder"] > 0) == np.tri(3, dtype=bool)).all()


def test_elmo_learns_and_reads_words_that_it_never_saw(elmo):
    assert elmo.evaluate(elmo.folder.parent / "text.txt")["perplexity"] < 4  # of 21 words
    (unseen,) = elmo.embed_words([["oaken", "橡树", "oaken"]], layers=[0])
    assert (unseen[0] == unseen[2]).all()
    assert np.abs(unseen[0] - unseen[1]).max() > 0.1


@pytest.mark.parametrize("kind", ["gpt", "elmo"])
def test_features_are_the_same_alone_and_packed(kind, request):
    model, texts = request.getfixturevalue(kind), ["oak elm.", "", "red blue green pink 猫.", "ant " * 40]
    vectors = pickle.loads(pickle.dumps(Embedder(model, layers=(0, -1)).fit())).transform(texts)
    assert_close(np.vstack([model.embed([text], layers=(0, -1)) for text in texts]), vectors)
    assert vectors.shape == (4, 64)


@pytest.mark.slow
@pytest.mark.slowest
def test_a_task_on_elmo_trains_the_weights_of_its_layers_and_not_the_model(elmo):
    examples = [(f"{a} {b}", str(x)) for a, x in WORDS for b, y in WORDS if x == y]
    tuned = tfm.finetune("classify", elmo, examples, examples[::3], steps=80, learning_rate=0.02)
    body = dict(tuned.params["params"])
    assert np.ptp(body.pop("head")["layer_weights"]) > 0.01
    assert_same(body, elmo.params["params"])
    assert tuned.evaluate(examples)["accuracy"] > 90


@pytest.mark.slow
def test_gpt_scores_a_similarity_alike_both_ways_and_keeps_learning_its_language(gpt, tmp_path):
    examples = [(a, b, float(x == y)) for a, x in WORDS[::2] for b, y in WORDS]
    tfm.finetune("regress", gpt, examples, steps=20, learning_rate=0.003, out=tmp_path / "run")
    tuned = tfm.load(tmp_path / "run", checkpoint="latest")
    one, other = tuned.predict([("oak elm", "red"), ("red", "oak elm")])
    assert one == pytest.approx(other, abs=1e-5)
    assert tuned.attention("oak", "red").keys["decoder"] == ["<|start|>", "oak", "<|delimiter|>", "red", "<|extract|>"]
    # No example has this token, so only the language loss gives it more than weight decay.
    (unused,) = gpt.tokenizer.encode("~")
    before, after = (model.params["params"]["embedding"]["table"][unused] for model in (gpt, tuned))
    assert np.abs(after - before).max() > 0.003
    with pytest.raises(tfm.UserError, match="holds a GPT, which cannot be exported with its head"):
        tuned.export(tmp_path / "out")


@pytest.mark.slow
@pytest.mark.parametrize("kind", [pytest.param("gpt", marks=pytest.mark.slowest), "bert"])
def test_multiple_choice_is_learned_with_any_number_of_choices(kind, gpt, tmp_path, command):
    rng, rows = random.Random(0), ["question,A,B,C,answer"]
    for _ in range(300):
        choices = [rng.choice(words.split()) for words in TOPICS[: rng.randint(2, 3)]]
        right = choices[1]
        rng.shuffle(choices)
        rows.append(",".join([f"tree {rng.randrange(99)}", *(choices + [""])[:3], str(choices.index(right) + 1)]))
    (tmp_path / "t.csv").write_text("\n".join(rows))
    model = gpt if kind == "gpt" else random_encoder(tmp_path)
    tuned = tfm.finetune(
        "choose", model, tmp_path / "t.csv", steps=150, learning_rate=0.005, dropout=0.0, dtype="float32"
    )
    assert tuned.evaluate(tmp_path / "t.csv")["accuracy"] > 95
    _, out, _ = command("predict", tuned.folder, stdin="tree\tred\tant\tbee\toak\n\n")
    found, blank = map(json.loads, out.splitlines())
    assert (found["label"], found["choice"], len(found["scores"]), blank["label"]) == (4, "oak", 4, None)


@pytest.mark.slow
@pytest.mark.slowest
def test_gpt_tags_a_word_at_its_last_token_and_answers_with_exact_spans(gpt):
    examples = [(["oak", f"qq{end}"], ["tree", end]) for end in "xyz"] * 30
    tagger = tfm.finetune("tag", gpt, examples, examples[:3], steps=60, learning_rate=0.01)
    assert tagger.evaluate(examples[:3])["accuracy"] == 100
    questions = [("tree", f"{a} oak {b}", "oak") for a, _ in WORDS[:5] for b, _ in WORDS[10:]]
    (found,) = tfm.finetune("qa", gpt, questions, steps=60, learning_rate=0.01).predict([("tree", "bee oak fog")])
    assert (found["answer"], found["start"], found["end"]) == ("oak", 4, 7)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("generate ELMO", "does not work on .*, which holds an ELMo"),
        ("attention ELMO oak --out a.html", "no attention to show"),
        ("export GPT --format word2vec --out x", "with --format huggingface"),
        ("generate GPT --top-p 0", "--top-p must be above 0"),
        ("pretrain elmo --init GPT", "holds a GPT, and this command trains an ELMo"),
        ("pretrain gpt --length 999", "at most --max-length 128"),
        ("finetune classify --model ELMO --train t.tsv --lm-weight 1", "needs a GPT"),
        ("finetune choose --model GPT --train t.tsv", "2 to 26 choices"),
        ("finetune choose --model GPT --train c.tsv", "count from 0 or from 1"),
    ],
)
def test_mistakes_are_named(gpt, elmo, command, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.tsv").write_text("text\tlabel\noak\t0\nelm\t1\n")
    (tmp_path / "c.tsv").write_text("text\ta\tb\tc\tlabel\nq\toak\telm\tash\t1\nr\tant\tbee\tfly\t2\n")
    status, _, err = command(*({"GPT": gpt.folder, "ELMO": elmo.folder}.get(a, a) for a in arguments.split()))
    assert status == 1
    assert re.search(message, err)


@pytest.mark.parametrize(("names", "message"), [("A,B", "not plain which columns"), ("one,two", "never right")])
def test_a_question_that_would_be_taken_for_the_first_choice_is_noticed(gpt, tmp_path, names, message):
    rows = [f"text {n},why,oak,elm,{'AB'[n % 2]}\n" for n in range(40)]
    (tmp_path / "race.csv").write_text(f"article,question,{names},answer\n" + "".join(rows))
    with pytest.raises(tfm.UserError, match=f"{message}.*--text-columns"):
        tfm.finetune("choose", gpt, tmp_path / "race.csv")


def test_elmos_rows_of_padding_have_the_shape_of_its_other_rows(elmo):
    rows = WindowRows([Window.of_summaries([elmo.tokenizer.add_special_tokens(elmo.tokenizer.encode("oak"))])])
    valid, padding = (rows.batch(np.array([row]), np.zeros(1, np.uint32)) for row in (0, EMPTY_ROW))
    assert jax.tree.map(np.shape, padding) == jax.tree.map(np.shape, valid)
