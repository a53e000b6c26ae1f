import pytest

import tfm
from tests.toy import random_encoder


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    random_encoder(folder, layers=1).export(folder)
    return tfm.load(folder)
