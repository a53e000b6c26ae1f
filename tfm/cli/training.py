"""Flags that all training commands share."""

import argparse
import contextlib
import json
from collections.abc import Callable, Mapping
from typing import Any

from tfm.cli.arguments import add_config, given
from tfm.data.readers.files import Format
from tfm.errors import UserError
from tfm.runs.config_file import SWITCHES, with_config
from tfm.runs.jobs import Job
from tfm.runs.launch import dry_run, launch
from tfm.runs.request import Preset, Request
from tfm.runtime.absent import CARDS
from tfm.runtime.cluster import ClusterConfig, joining_arguments
from tfm.runtime.lost_process import lost_process_explained
from tfm.runtime.process import use_each_core


def add_run(parser: argparse.ArgumentParser, out: str) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("run")
    group.add_argument("--out", metavar="DIR", default=out, help="The run folder. [%(default)s]")
    group.add_argument("--config", metavar="FILE", help="A TOML file of flags, or a run's config.json. Flags win.")
    group.add_argument("--checkpoint", metavar="STEP", help="Of the model to start from: best, latest or a step.")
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


def configured(a: argparse.Namespace, task: str, *configs: Any) -> argparse.Namespace:
    """With the flags of --config that the command line does not give. `configs` hold the flags that have no default."""
    if a.config is None:
        return a
    fields = [name for config in (*configs, Format, ClusterConfig) for name in config.names()]
    known = {*vars(a), *fields} - {"command", "kind", "started", "flags_given", "config"}
    # A flag that is left out is None, False, or absent; only --out has a default of its own.
    typed = {name: value for name, value in vars(a).items() if name in known and value is not None}
    typed = {name: value for name, value in typed.items() if value is not False or name not in SWITCHES}
    if "out" not in a.flags_given:
        del typed["out"]
    return argparse.Namespace(**vars(a) | {"config": None} | with_config(a.config, task, typed, known))


def request(a: argparse.Namespace, presets: Mapping[str, Preset]) -> Request:
    return Request(
        a.out, a.preset, a.init, a.tokenizer, a.cache, given(a, *map(type, presets["tiny"])), weights=a.weights
    )


def run_job(prepare: Callable[[Request], Job], asked: Request, a: argparse.Namespace, each_core: bool = False) -> None:
    """`each_core` suits a step that costs far more than its update, which devices repeat or exchange."""
    hosts = given(a, ClusterConfig)
    asked = asked._replace(options={**asked.options, "config": a.config, "checkpoint": a.checkpoint})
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
