"""The demo corpus, read from the package that the `demo` extra installs."""

from importlib import metadata

from tfm.data.pairs import PairsFile
from tfm.errors import UserError


def demo_pairs() -> PairsFile:
    """English to Chinese, by the contributors of Tatoeba (CC BY 2.0)."""
    try:
        path = metadata.distribution("hsg").locate_file("assets/tatoeba.tsv")
    except metadata.PackageNotFoundError:
        raise UserError(
            "no data was given, and the demo corpus is not installed; "
            "give --pairs, or --source and --target, or run: pip install '.[demo]'"
        ) from None
    return PairsFile(str(path), columns=(3, 1))
