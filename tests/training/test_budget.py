import pytest

from tfm.training import progress as budget_module
from tfm.training.config import TrainingConfig
from tfm.training.optimizers import learning_rate
from tfm.training.progress import Budget, Progress


@pytest.mark.parametrize("spent", [0, 100])
def test_minutes_cover_the_whole_command_though_the_machine_slows_down(monkeypatch, spent):
    now, step = 20.0, 0
    monkeypatch.setattr(budget_module.time, "monotonic", lambda: now)
    config = TrainingConfig(minutes=5, eval_every=100)
    budget = Budget(config, 10, Progress(seconds=spent), started=0)
    while step < budget.total:
        step += 1
        now += 0.5 if step < 200 else 0.8
        budget.note_step(step)
        if step % 100 == 0 or step >= budget.total:
            now += 6
            budget.note_validation(6)
    assert now + spent == pytest.approx(300, abs=7)
    assert Budget(config, 10, Progress(step, budget.seconds(finished=True)), started=now).total == step


def test_epochs_round_up_to_whole_steps():
    assert Budget(TrainingConfig(epochs=2), 10.3, Progress(), started=0).total == 21


def test_minutes_that_resume_near_their_end_do_not_go_back_to_the_peak_rate():
    config = TrainingConfig(minutes=5, learning_rate=1.0, decay_fraction=1.0, warmup_steps=0)
    budget = Budget(config, 10, Progress(950, seconds=285), started=0)
    assert learning_rate(config, 951, budget.total) == pytest.approx(0.05)
