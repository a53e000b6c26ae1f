import re
from pathlib import Path


def test_no_test_skips_itself():
    """One that needs more than `make test` has takes a marker, and fails where its target runs it without that."""
    skipping = re.compile(r"pytest\.(mark\.)?(skip|importorskip|xfail)")
    files = list(Path(__file__).parent.rglob("*.py"))
    assert len(files) > 1
    assert [path.name for path in files if skipping.search(path.read_text(encoding="utf-8"))] == []
