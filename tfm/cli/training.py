"""Flags that all training commands share."""

import argparse
import contextlib
import json
from collections.abc import Callable, Mapping

from tfm.cli.arguments import add_config, given
from tfm.errors import UserError
from tfm.runtime.absent import CARDS
from tfm.runtime.cluster import ClusterConfig, joining_arguments
from tfm.runtime.hardware import use_each_core
from tfm.runtime.lost_process import lost_process_explained
from tfm.tasks.jobs import Job, Preset, Request
from tfm.tasks.launch import dry_run, launch


def add_run(parser: argparse.ArgumentParser, out: str) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("run")
    group.add_argument("--out", metavar="DIR", default=out, help="The run folder. [%(default)s]")
    group.add_argument("--cache", metavar="DIR", help="For prepared data, which runs can share. [OUT/cache]")
    group.add_argument("--prepare-only", action="store_true", help="Fill the cache, and stop.")
    group.add_argument("--dry-run", action="store_true", help="Compile the step, print its memory as JSON, and stop.")
    group.add_argument(
        "--on",
        metavar="KIND:COUNT",
        help=f"Plan --dry-run for GPUs that are not here: {', '.join(CARDS)}; as in h100:8.",
    )
    add_config(parser, "several hosts", ClusterConfig())
    return group


def add_training(
    parser: argparse.ArgumentParser, presets: Mapping[str, Preset], out: str, skip: tuple[str, ...] = ()
) -> None:
    group = add_run(parser, out)
    group.add_argument("--preset", choices=presets, help="Fills in the flags below; tiny's values are shown. [tiny]")
    group.add_argument("--init", metavar="MODEL", help="Start from this model's weights and vocabulary.")
    group.add_argument("--tokenizer", metavar="PATH", help="A vocabulary file, or a folder with one.")
    for title, defaults in zip(("model", "training", "task"), presets["tiny"], strict=True):
        add_config(parser, title, defaults, skip)


def request(a: argparse.Namespace, presets: Mapping[str, Preset]) -> Request:
    return Request(
        a.out, a.preset, a.init, a.tokenizer, a.cache, given(a, *map(type, presets["tiny"])), weights=a.weights
    )


def run_job(prepare: Callable[[Request], Job], asked: Request, a: argparse.Namespace, each_core: bool = False) -> None:
    """`each_core` suits a step that costs far more than its update, which devices repeat or exchange."""
    hosts = given(a, ClusterConfig)
    if a.on is not None and not a.dry_run:
        raise UserError("--on names the GPUs to plan for; give --dry-run too")
    alone = joining_arguments(ClusterConfig(**hosts)) is None
    if each_core and alone:
        use_each_core()
    if a.dry_run:
        print(json.dumps(dry_run(prepare, asked, a.on)))
        return
    with contextlib.nullcontext() if alone else lost_process_explained():
        launch(prepare, asked._replace(options={**asked.options, **hosts}), a.started, a.prepare_only)
