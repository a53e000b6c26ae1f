"""The rules of `make race`, on made-up curves."""

import pytest

from benchmarks.races import translation
from benchmarks.races.race import Track
from benchmarks.races.trials import VALIDATIONS, Entrant
from tfm.tasks.translate.presets import PRESETS


@pytest.mark.parametrize(("first", "shortest"), [(400, 625), (1000, 640), (610, 610), (598, 628)])
def test_a_peer_gets_its_best_rate_and_the_shortest_budget_that_arrives(first, shortest, tmp_path, monkeypatch):
    def run(_, trial, core):
        assert core is None or not trial.timed
        return [(trial.steps / 10, 33 * trial.steps / {1: 900, 2: 600, 4: 700}[trial.rate])] * (
            VALIDATIONS if trial.timed else 1
        )

    monkeypatch.setattr(Track, "_run", run)
    monkeypatch.setattr("benchmarks.races.race.peer_precisions", lambda: ["float32"])
    entrant = Entrant({"slow": [1], "Eole": [1, 2, 4]}, 100, first)
    best = Track("translation", tmp_path, tmp_path).best(entrant)
    assert (best.side, best.rate, best.steps, best.timed) == ("Eole", 2, shortest, True)
    monkeypatch.delattr(Track, "_run")
    assert Track("translation", tmp_path, tmp_path).best(entrant) == best


def test_a_budget_that_only_just_arrives_is_not_cut(tmp_path, monkeypatch):
    def run(_, trial, core):
        return [(trial.steps / 10, 33 * trial.steps / 600)] * (VALIDATIONS if trial.timed else 1)

    monkeypatch.setattr(Track, "_run", run)
    monkeypatch.setattr("benchmarks.races.race.peer_precisions", lambda: ["float32"])
    track = Track("translation", tmp_path, tmp_path)
    assert track.seconds(track.best(Entrant({"Eole": [1, 2]}, 600, 600))) == 60
    assert {trial.steps for trial in track.curves} == {600}


def test_the_peers_translator_is_of_our_size():
    tiny = PRESETS["tiny"]
    assert {name: getattr(tiny.model, name) for name in translation.TINY} == translation.TINY
    assert tiny.training.batch_tokens == translation.BATCH_TOKENS
