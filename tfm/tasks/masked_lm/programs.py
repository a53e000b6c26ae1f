"""What JAX computes with the masked-LM head of a loaded BERT."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tfm.data.datasets.corpus import Corpus
from tfm.data.datasets.masking import Examples, MaskedRows
from tfm.data.datasets.passages import survey
from tfm.data.datasets.windows import WindowBatch
from tfm.data.readers.documents import Paragraphs
from tfm.data.tokenizers.protocol import EncoderTokenizer
from tfm.errors import UserError
from tfm.inference.batching import ByRows
from tfm.inference.jax_network import JaxNetwork, of_labels
from tfm.layers.pooling import gather
from tfm.models.bert import Bert
from tfm.runtime.console import warn
from tfm.runtime.devices import Params
from tfm.runtime.paths import scratch_folder
from tfm.tasks.masked_lm.loss import bert_scores, bert_sums, bert_weights
from tfm.training.evaluation import Evaluator

EVALUATION_LENGTH, EVALUATION_ROWS = 128, 16


def text_scores(network: JaxNetwork, tokenizer: EncoderTokenizer, paragraphs: Paragraphs) -> dict[str, Any]:
    text = survey(paragraphs)
    nsp = "next_sentence" in network.params["params"]
    if nsp and text.documents < 2:
        warn("the text is one document, so NSP is not scored; --documents says where documents end")
    nsp &= text.documents > 1
    with scratch_folder() as cache:
        examples = Examples(Corpus(text, tokenizer, cache), min(network.limits.length, EVALUATION_LENGTH), nsp)
        examples.corpus.report("evaluation")
        rows = MaskedRows(examples, tokenizer)
        sums = partial(bert_sums, network.fast, nsp)
        evaluator = Evaluator(sums, bert_weights, identity=sums)
        scores = bert_scores(evaluator.means(network.params, rows, EVALUATION_ROWS))
        if "mlm_loss" not in scores:
            raise UserError(f"there is too little text in {text.paragraphs} to mask any")
        return scores | {"examples": len(examples.spans)}


@partial(ByRows, fixed=2)
def masked_log_probabilities(
    module: Bert, mask_id: int, params: Params, batch: WindowBatch
) -> Float[Array, "batch indices"]:
    """Of the tokens at the indices, with those tokens masked."""
    ids = batch.tokens.ids
    is_chosen = (batch.indices[..., None] == jnp.arange(ids.shape[1])) & batch.valid[..., None]
    masked = batch.tokens._replace(ids=jnp.where(is_chosen.any(axis=1), mask_id, ids))
    states = module.bind(params).features(masked, jnp.asarray(batch.type_ids), None, batch.indices)
    return of_labels(partial(module.apply, params, method="token_logits"), states, gather(ids, batch.indices))


@partial(ByRows, fixed=3)
def guesses(
    module: Bert, pieces: int, top_k: int, params: Params, batch: WindowBatch
) -> Float[Array, "batch indices 2 top_k"]:
    """The probabilities of the likeliest tokens, and their ids."""
    model = module.bind(params)
    logits = model.token_logits(gather(model(batch.tokens), batch.indices))
    scores, ids = jax.lax.top_k(jax.nn.softmax(logits)[..., :pieces], top_k)
    return jnp.stack([scores, ids.astype(jnp.float32)], axis=2)
