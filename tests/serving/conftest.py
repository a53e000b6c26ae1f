import pytest

import tfm
from tests.toy import random_encoder


@pytest.fixture(scope="session")
def export(tmp_path_factory):
    """The folder of a BERT that needs no compiling."""
    folder = tmp_path_factory.mktemp("export")
    random_encoder("bert", layers=1).export(folder, format="onnx")
    return folder


@pytest.fixture
def embedder(export):
    return tfm.load(export)
