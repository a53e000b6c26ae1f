import jax
import numpy as np
import pytest
import safetensors.numpy

import tfm
from tests import published
from tests.toy import problem_of, random_encoder, with_random_head


@pytest.mark.parametrize(("name", "value"), [("roberta", np.nan), ("t5", np.inf)])
def test_a_model_with_one_weight_that_is_not_finite_is_refused(command, tmp_path, name, value):
    file = published.copy(name, tmp_path) / "model.safetensors"
    tensors = safetensors.numpy.load_file(file)
    tensors[next(name for name in tensors if "layer.0" in name and name.endswith("weight"))].flat[0] = value
    safetensors.numpy.save_file(tensors, file)
    status, out, err = command("score", file.parent, stdin="a\tb\n")
    assert (status, out) == (1, "")
    assert "has a NaN or an infinity in " in err


def test_finite_weights_that_overflow_give_no_answer(tmp_path):
    encoder = random_encoder(tmp_path)
    encoder = encoder.with_params(jax.tree.map(lambda x: x * 1e30, encoder.params))
    problem = problem_of("classify", {"labels": ["a", "b"], "texts": 1}, encoder.tokenizer, 32)
    predictor = with_random_head(encoder, problem, lambda init: init(jax.random.key(0)))
    for answer in encoder.embed, predictor.predict:
        with pytest.raises(tfm.UserError, match="computes NaN"):
            answer(["oak elm"])
