"""What all training commands share: their flags, and running them."""

import argparse
import contextlib
import json
from collections.abc import Mapping
from dataclasses import replace

from tfm.cli.arguments import add_config, add_format
from tfm.errors import UserError
from tfm.flags import command_for
from tfm.running import dry_run, run_command
from tfm.runs.spec import Recipe
from tfm.runtime.absent import CARDS
from tfm.runtime.cluster import ClusterConfig, joining_arguments
from tfm.runtime.lost_process import lost_process_explained
from tfm.runtime.traces import keep_traces

NOT_FLAGS = ("command", "kind", "started", "is_whole_process", "flags_given", "usual_out")  # among the parsed arguments


def add_run(parser: argparse.ArgumentParser, out: str, adapts: bool = True) -> argparse._ArgumentGroup:
    """If it `adapts`, with the flags that pick and change the model to start from."""
    parser.set_defaults(usual_out=out)
    group = parser.add_argument_group("run")
    group.add_argument("--out", metavar="DIR", help=f"The run folder. [{out}]")
    group.add_argument("--config", metavar="FILE", help="A TOML file of flags, or a run's config.json. Flags win.")
    if adapts:
        group.add_argument("--checkpoint", metavar="STEP", help="Of the model to start from: best, latest or a step.")
        group.add_argument("--add-tokens", metavar="FILE", help="Words for that model to read whole, one on each line.")
    group.add_argument("--cache", metavar="DIR", help="For prepared data, which runs can share. [OUT/cache]")
    add_switch(group, "--prepare-only", "Fill the cache, and stop.")
    add_switch(group, "--dry-run", "Compile the step, print its memory as JSON, and stop.")
    help = f"Plan --dry-run for GPUs that are not here: {', '.join(CARDS)}; as in h100:8."
    group.add_argument("--on", metavar="KIND:COUNT", help=help)
    return group


def add_switch(parser: argparse._ActionsContainer, name: str, help: str) -> None:
    """It is None when it is left out, so that a --config may set it."""
    parser.add_argument(name, action="store_true", default=None, help=help)


def add_rarer_flags(parser: argparse.ArgumentParser) -> None:
    add_format(parser)
    add_config(parser, "several hosts", ClusterConfig())


def add_training(
    parser: argparse.ArgumentParser, presets: Mapping[str, Recipe], out: str, skip: tuple[str, ...] = ()
) -> argparse._ArgumentGroup:
    """All but the flags for the data. Gives the group of those for the run."""
    tiny = presets["tiny"]
    add_config(parser, "task", tiny.options, skip)
    group = add_run(parser, out)
    group.add_argument("--preset", choices=presets, help="Fills in the other flags; tiny's values are shown. [tiny]")
    group.add_argument("--init", metavar="MODEL", help="Start from this model's weights and vocabulary.")
    group.add_argument("--tokenizer", metavar="PATH", help="A vocabulary file, or a folder with one.")
    add_config(parser, "model", tiny.model, skip)
    add_config(parser, "training", tiny.training, skip)
    add_rarer_flags(parser)
    return group


def run_training(task: str, a: argparse.Namespace) -> None:
    given = {name: value for name, value in vars(a).items() if name not in NOT_FLAGS and value is not None}
    command = command_for(task, given)
    if command.out is None:
        command = replace(command, out=a.usual_out)
    if command.on is not None and not command.dry_run:
        raise UserError("--on names the GPUs to plan for; give --dry-run too")
    if command.dry_run:
        print(json.dumps(dry_run(command)))
        return
    if a.is_whole_process:
        keep_traces()
    alone = joining_arguments(command.hosts) is None
    with contextlib.nullcontext() if alone else lost_process_explained():
        run_command(command, a.started)
