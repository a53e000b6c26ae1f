import jax
import jax.numpy as jnp
import numpy as np

from tfm.decoding.search import Search, beam_search


def test_watch_sees_the_kept_and_the_ended_hypotheses_of_each_step_until_a_sentence_stops():
    # Token 0 ends a sentence. A row gives the next token's probabilities after that token, and 3 is the start.
    table = jnp.log(np.array([[0.25] * 4, [0.6, 0.3, 0.09, 0.01], [0.1, 0.2, 0.69, 0.01], [0.09, 0.5, 0.4, 0.01]]))
    steps = []
    search, step = Search(length=2, start_id=3, end_id=0, beam=2), lambda ids, _, cache: (table[ids], cache)
    jax.jit(lambda limits: beam_search(search, step, (), limits, steps.append))(np.array([2, 1]))
    jax.effects_barrier()

    def seen(row):
        indices = ((step, n) for step in steps for n in np.flatnonzero(np.isfinite(np.asarray(step.scores)[row])))
        return sorted(np.asarray(step.ids)[row, n, : np.asarray(step.lengths)[row, n]].tolist() for step, n in indices)

    assert seen(0) == [[1], [1, 0], [1, 1], [2], [2, 2]]
    assert seen(1) == [[1], [2]]
