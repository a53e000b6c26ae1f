import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

import tfm
from tests.toy import assert_close, random_encoder, toy_documents
from tfm.data.datasets.batches import evaluation_batches
from tfm.data.datasets.corpus import Corpus
from tfm.data.datasets.masking import Examples, MaskedRows
from tfm.data.datasets.passages import survey
from tfm.interop.huggingface.folders import LAYOUTS
from tfm.interop.huggingface.layout import tensor_name
from tfm.tasks.masked_lm.presets import PRESETS
from tfm.tasks.masked_lm.task import MaskedLMTask

pytestmark = pytest.mark.peers

TEXTS = [
    "The oak isn't [MASK] by U.S. e-mail, unaffable!",
    "巴黎是[MASK]国的首都，猫狗。",
    "Café İstanbul nai\u0308ve [MASK] Ångström ß",
    "🦜 [MASK] 👍🏽 ok\u200b\tend",
]


def assert_same_outputs(encoder, name):
    import torch
    import transformers

    inputs = transformers.AutoTokenizer.from_pretrained(name)(TEXTS, padding=True, return_tensors="pt")
    tokenizer = encoder.tokenizer
    tokens = tfm.Tokens.pad([[tokenizer.cls_id, *tokenizer.encode(text), tokenizer.sep_id] for text in TEXTS])
    np.testing.assert_array_equal(tokens.ids, inputs["input_ids"])
    valid = tokens.segment_ids > 0

    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(name)(**inputs, output_hidden_states=True)
    last, extras = jax.jit(lambda p: encoder.module.apply(p, tokens, mutable="intermediates"))(encoder.params)
    for ours, theirs in zip(extras["intermediates"]["encoder"]["states"], expected.hidden_states, strict=True):
        assert_close(np.asarray(ours)[valid], theirs.numpy()[valid], 1e-4)
    if "pooler" in encoder.params["params"] and encoder.module.config.positions != "rope":
        assert_close(
            encoder.module.apply(encoder.params, last[:, 0], method="pool"), expected.pooler_output.numpy(), 1e-4
        )
    if "masked_lm" in encoder.params["params"]:
        with torch.no_grad():
            logits = transformers.AutoModelForMaskedLM.from_pretrained(name)(**inputs).logits
        ours = encoder.module.apply(encoder.params, last, method="token_logits")
        assert_close(np.asarray(ours)[valid], logits.numpy()[valid], 1e-4)
        best = logits[inputs["input_ids"] == tokenizer.mask_id].softmax(-1).max(-1).values
        assert [masks[0][0]["score"] for masks in encoder.fill_mask(TEXTS)] == pytest.approx(best.tolist(), rel=1e-3)


@pytest.mark.parametrize(
    "name",
    [
        "google/bert_uncased_L-2_H-128_A-2",
        "google-bert/bert-base-uncased",
        "google-bert/bert-base-chinese",
        "sentence-transformers/all-MiniLM-L6-v2",
        "distilbert/distilbert-base-uncased",
    ],
)
def test_published_models_give_transformers_ids_states_and_logits(name):
    assert_same_outputs(tfm.load(name), name)


@pytest.mark.parametrize("preset", [*PRESETS, "distilled"])
def test_each_presets_architecture_exports(tmp_path, preset):
    config = PRESETS.get(preset, PRESETS["base"]).model
    sizes = ("vocab_size", "width", "layers", "heads", "ffn_width")
    options = {name: getattr(config, name) for name in config.names() if name not in sizes} | {"max_length": 64}
    options |= {"distilled": {"types": 0}, "modern": {"local_window": 2}}.get(preset, {})
    encoder = random_encoder(tmp_path, **options)
    encoder.export(tmp_path / "model")
    if preset == "distilled":
        del encoder.params["params"]["pooler"]
    assert_same_outputs(encoder, tmp_path / "model")


def test_the_loss_and_its_gradients_on_packed_rows_equal_transformers_on_single_examples(tmp_path):
    import torch
    import transformers

    encoder = random_encoder(tmp_path, dropout=0.0)
    encoder.export(tmp_path / "model")
    text = survey([(n, " ".join(sentences)) for n, sentences in enumerate(toy_documents(12))])
    rows = MaskedRows(Examples(Corpus(text, encoder.tokenizer, tmp_path), 32, True), encoder.tokenizer)
    task, batch = MaskedLMTask(encoder.module, rows, rows, True), next(evaluation_batches(rows, len(rows), 1))
    assert batch.tokens.segment_ids.max() > 1
    loss = jax.value_and_grad(
        lambda params: sum(task.sums(params, batch, True)[name] for name in ("mlm_loss", "nsp_loss"))
    )
    value, gradients = jax.jit(loss)(encoder.params)

    peer, total = transformers.BertForPreTraining.from_pretrained(tmp_path / "model").double(), 0
    for row, segments in enumerate(batch.tokens.segment_ids):
        answers = np.full((2, 32), -100)
        for answer, asked in zip(answers, (batch.masks, batch.pairs), strict=True):
            answer[asked.indices[row][asked.valid[row]]] = asked.labels[row][asked.valid[row]]
        for segment in range(1, segments.max() + 1):
            parts = (batch.tokens.ids[row], batch.type_ids[row], *answers)
            ids, types, labels, pair = (torch.tensor(part[segments == segment]).long() for part in parts)
            out = peer(ids[None], token_type_ids=types[None])
            for logits, wanted in ((out.prediction_logits[0], labels), (out.seq_relationship_logits, pair[:1])):
                total += torch.nn.functional.cross_entropy(logits, wanted, reduction="sum")
    total.backward()

    assert value == pytest.approx(total.item(), rel=1e-5)
    ours = flatten_dict(gradients["params"], sep="/")
    names = LAYOUTS["bert"].names(encoder.module.config)
    theirs = {path: peer.get_parameter(tensor_name(names, path)[0]).grad.numpy() for path in ours}
    assert_close(ours, {path: x.T if path.endswith("kernel") else x for path, x in theirs.items()}, 1e-4)
