import pytest

from tfm.data.datasets.store import MANIFEST, cached


@pytest.mark.parametrize("damage", [lambda at: (at / MANIFEST).unlink(), lambda at: (at / "tokens").write_text("ab")])
def test_a_store_that_is_not_whole_is_built_again(tmp_path, damage):
    builds = []

    def store():
        return cached(tmp_path, "kind", ["key"], lambda to: builds.append((to / "tokens").write_text("abcd")))

    assert (store() == store(), len(builds)) == (True, 1)
    damage(store())
    assert ((store() / "tokens").read_text(), len(builds)) == ("abcd", 2)
