import numpy as np
import pytest

import tfm
from tests.published import FOLDER

pytestmark = pytest.mark.peers
ROWS = [(f"{a} {b}", a) for a in ("oak", "red", "ant") for b in ("elm", "blue fog", "bee rain snow", "wind")]


@pytest.mark.parametrize(
    "name",
    [
        *(FOLDER / family for family in ("bert", "distilbert", "roberta", "roformer")),
        "sentence-transformers/all-MiniLM-L6-v2",
    ],
    ids=lambda name: str(name).rpartition("/")[2],
)
def test_transformers_gives_the_probabilities_of_a_head_on_the_mean_and_nearly_so_in_float16(tmp_path, name):
    import torch
    import transformers

    model, texts = tfm.finetune("classify", name, ROWS), ["oak", "red ant and a longer text with fog", "bee elm"]
    model.export(tmp_path)
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path).eval()
    batch = transformers.AutoTokenizer.from_pretrained(tmp_path)(texts, padding=True, return_tensors="pt")
    ours = [list(one["scores"].values()) for one in model.predict(texts)]
    with torch.no_grad():
        np.testing.assert_allclose(theirs(**batch).logits.softmax(-1), ours, atol=1e-4)
        np.testing.assert_allclose(theirs.half()(**batch).logits.float().softmax(-1), ours, atol=0.05)
