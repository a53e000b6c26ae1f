"""`tfm serve`."""

import argparse
import os
from pathlib import PurePath

from tfm.cli.arguments import add_config, add_model, add_task_of_translator, add_text_options, given, load_model
from tfm.config import flag
from tfm.errors import UserError
from tfm.inference.vectors import VectorConfig
from tfm.runtime import extras
from tfm.serving.config import KEY_VARIABLE, TRANSLATED_CHARACTERS, ServerConfig
from tfm.tasks.translate.network import SearchConfig
from tfm.tasks.translate.texts import TextOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_config(parser, "the server", ServerConfig())
    add_config(parser, "for vectors", VectorConfig(), skip=("batch_size",))
    group = parser.add_argument_group("for a translator")
    add_task_of_translator(group)
    add_text_options(group, default=argparse.SUPPRESS)
    add_config(parser, "for its search", SearchConfig(), skip=("batch_size",))


def run(a: argparse.Namespace) -> None:
    for module in "fastapi", "httptools", "uvicorn", "prometheus_client", "python_multipart":
        extras.require(module, "serve", "tfm serve")
    from tfm.serving.access import bound
    from tfm.serving.server import Server
    from tfm.serving.service import Service, tasks_of

    config = ServerConfig(**given(a, ServerConfig))
    vectors, search = VectorConfig(**given(a, VectorConfig)), SearchConfig(**given(a, SearchConfig))
    listener, access = bound(config, os.environ.get(KEY_VARIABLE))
    with listener:
        model = load_model(a, "steady")
        tasks = tasks_of(model)
        for task, flags in ("embed", given(a, VectorConfig)), ("translate", given(a, SearchConfig, TextOptions)):
            if task not in tasks and (wrong := [name for name, value in flags.items() if value is not None]):
                raise UserError(f"{flag(wrong[0])} does not apply to the model in {a.model}")
        texts = TextOptions()
        if "translate" in tasks:
            texts = model.text_options(vars(a))
            config = config.updated({"max_characters": TRANSLATED_CHARACTERS} | given(a, ServerConfig))
        service = Service(model.steady(), _name(a.model), config, vectors, texts, search)
        Server(service, listener, access).run_until_signal()


def _name(model: str) -> str:
    """Callers are not told where it lies on this machine."""
    return PurePath(os.path.abspath(model)).name if os.path.exists(model) else model
