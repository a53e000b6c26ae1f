"""Training turns for tfm and for PyTorch, whatever the model."""

import itertools
from collections.abc import Callable

import jax

from benchmarks.sides import Turn
from tfm.data.datasets.batches import training_batches
from tfm.runs.launch import training_target
from tfm.runtime.hardware import default_precision, peak_flops

RATE = 1e-4


def torch_setups() -> list[str]:
    """bfloat16 is tried where the CPU has it; without, PyTorch emulates it, many times slower."""
    precisions = sorted({"float32", default_precision(training=True)})
    return [f"torch {precision} {mode}" for precision in precisions for mode in ("eager", "compiled")]


def our_turn(job, real_tokens: Callable, steps: int) -> Turn:
    """The trainer's own step and data loader."""
    stepper = job.plan(training_target()).stepper
    state = stepper.new_state()
    batches = training_batches(job.task.train, stepper.batch_rows, stepper.row_multiple, seed=0)

    def turn() -> int:
        nonlocal state
        tokens = 0
        for batch in itertools.islice(batches, steps):
            state, _ = stepper.update(state, batch, RATE)
            tokens += int(real_tokens(batch))
        jax.block_until_ready(state)
        return tokens

    flops = job.task.row_flops * len(job.task.train) / job.task.train.tokens
    facts = {"flops_per_token": flops, "peak_flops": peak_flops(job.spec.training.dtype), "notes": job.notes}
    return Turn(turn, facts)


def torch_turn(setup: str, model, batches: list, steps: int, dynamic: bool = True, clip: float = 1.0) -> Turn:
    """`model(*inputs)` is the loss, and `batches` are (inputs, real tokens), made ahead so that loading is free.

    They are sorted by length. Every turn takes the same even sample of them, so that the kernels which PyTorch makes
    for each shape are ready, as they would be late in a long run.
    """
    import torch

    batches = [batches[(2 * step + 1) * len(batches) // (2 * steps)] for step in range(steps)]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model, batches = model.to(device), [([x.to(device) for x in inputs], valid) for inputs, valid in batches]
    optimizer = torch.optim.AdamW(model.parameters(), RATE, fused=True)
    loss_of = torch.compile(model, dynamic=dynamic) if "compiled" in setup else model

    def turn() -> int:
        tokens = 0
        for inputs, valid in batches:
            with torch.autocast(device, torch.bfloat16, enabled="bfloat16" in setup):
                loss = loss_of(*inputs)
            loss.backward()
            if clip:
                torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
            optimizer.step()
            optimizer.zero_grad()
            tokens += valid
        loss.item()  # waits for the device
        return tokens

    return Turn(turn)
