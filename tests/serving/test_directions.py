import pytest

import tfm
from tests.published import FOLDER
from tfm.serving.directions import Direction, Directions


def test_a_t5_is_told_its_task_by_the_requests_languages_unless_the_command_gives_a_prefix():
    model = tfm.load(FOLDER / "t5")
    model.limits = model.limits._replace(prefix=None)  # as for a config that lists its tasks
    directions = Directions.of(model, None)
    assert directions.between("auto", "fr").prefix == "translate English to French:"
    assert directions.between(None, None).prefix == ""
    with pytest.raises(tfm.UserError, match="not translate into 'es'; it has de, fr, ro"):
        directions.between("en", "es")
    with pytest.raises(tfm.UserError, match="not translate into 'fr'; it has de"):
        Directions.of(model, "translate English to German:").between("en", "fr")
    assert Directions.of(model, "summarize:").between("en", "es") == Direction(prefix="summarize:")


def test_a_short_code_finds_a_long_one_and_a_script_is_never_guessed():
    codes = ["eng_Latn", "zho_Hans", "zho_Hant"]
    directions = Directions(codes, codes, Direction(), "languages")
    assert directions.between("en-GB", "zh").languages == ("eng_Latn", "zho_Hans")
    with pytest.raises(tfm.UserError, match="it has zho_Hans, zho_Hant"):
        directions.between("en", "zh-Hant")
    with pytest.raises(tfm.UserError, match="give the source and the target"):
        directions.between("en", None)
