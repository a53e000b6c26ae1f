"""Flags that all training commands share."""

import argparse
from collections.abc import Callable, Mapping

from tfm.cli.arguments import add_config, given
from tfm.runtime.cluster import ClusterConfig, joining_arguments
from tfm.runtime.hardware import use_each_core
from tfm.tasks.jobs import Job, Preset, Request
from tfm.tasks.launch import launch


def add_run(parser: argparse.ArgumentParser, out: str) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("run")
    group.add_argument("--out", metavar="DIR", default=out, help="The run folder. [%(default)s]")
    group.add_argument("--cache", metavar="DIR", help="For prepared data, which runs can share. [OUT/cache]")
    group.add_argument("--prepare-only", action="store_true", help="Fill the cache, and stop.")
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
    return Request(a.out, a.preset, a.init, a.tokenizer, a.cache, given(a, *map(type, presets["tiny"])))


def finish(prepare: Callable[[Request], Job], asked: Request, a: argparse.Namespace, each_core: bool = False) -> None:
    """`each_core` suits a step that costs far more than its update, which devices repeat or exchange."""
    hosts = given(a, ClusterConfig)
    if each_core and joining_arguments(ClusterConfig(**hosts)) is None:
        use_each_core()
    launch(prepare, asked._replace(options={**asked.options, **hosts}), a.started, a.prepare_only)
