"""Runs a training command from start to end, alone or as one of several processes."""

import contextlib
import json
import tempfile
from collections.abc import Callable
from typing import Any

import jax

from tfm.data.hashing import short_digest
from tfm.errors import UserError
from tfm.runtime import cluster, console
from tfm.runtime.absent import absent_target
from tfm.runtime.process import keep_compiled_programs, keep_freed_memory
from tfm.runtime.target import Target
from tfm.runs.jobs import Job
from tfm.runs.request import Request
from tfm.runs import locks
from tfm.training.hooks import split_hooks
from tfm.runs.folder import Run, as_checkpoint
from tfm.training.signals import unwinding_on_sigterm


def launch(prepare: Callable[[Request], Job], request: Request, started: float, prepare_only: bool = False) -> Run:
    """`started` is the `time.monotonic()` from which --minutes counts."""
    request = _split_options(request)
    keep_freed_memory()
    keep_compiled_programs()
    cluster.join(cluster.ClusterConfig().updated(request.options))
    run = Run(tempfile.mkdtemp(prefix="tfm-") if request.out is None else request.out)
    options = {name: value for name, value in request.options.items() if name not in cluster.ClusterConfig.names()}
    request = request._replace(out=run.folder, options=options, target=Target.everywhere(cluster.count_hosts()))

    with unwinding_on_sigterm(), console.muted(not cluster.is_leader()), contextlib.ExitStack() as held:

        def claim() -> locks.Lock:
            if not cluster.is_leader():
                return locks.Lock()
            run.require_usable(request.cache)
            return held.enter_context(locks.exclusive(run.folder))

        request = request._replace(lock=cluster.together(claim))
        locks.require_shared(run.folder)
        run.checkpoints.set_aside_damaged()
        job = locks.leader_first(run.folder, lambda: prepare(request))
        settings = json.dumps(job.settings | {"origin": None})  # each host may have the files in its own place
        if len(set(cluster.gather(short_digest(settings)))) > 1:
            raise UserError("the processes were given different flags or data; start all with the same command")
        if prepare_only:
            console.say(f"the data is ready in {request.cache or run.cache}")
        else:
            job.fit(started)
    return Run(run.folder)


def dry_run(prepare: Callable[[Request], Job], request: Request, on: str | None) -> dict[str, Any]:
    """Prepares the data and compiles the step, for the GPUs that `on` names or else for this host's devices."""
    if on is not None:
        jax.config.update("jax_platforms", "cpu")
        request = request._replace(target=absent_target(on))
    else:
        keep_compiled_programs()
    request.run.require_usable(request.cache)
    return prepare(_split_options(request)).dry_run()


def _split_options(request: Request) -> Request:
    """Takes out of its options those that are no field of a config."""
    hooks, options = split_hooks(request.options)
    repeated, checkpoint = options.pop("config", None), options.pop("checkpoint", None)
    checkpoint = None if checkpoint is None else as_checkpoint(checkpoint)
    return request._replace(options=options, hooks=hooks, repeated=repeated, checkpoint=checkpoint)
