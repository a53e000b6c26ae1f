"""Pairs from TMX, XLIFF and PO."""

import pytest

import tfm
from tfm.data.readers.pairs import open_pairs

TMX = """<?xml version="1.0" encoding="UTF-16"?><!DOCTYPE tmx SYSTEM "tmx14.dtd"><tmx><header srclang="en-US"/><body>
<tu><tuv xml:lang="de-DE"><seg>Ein <bpt i="1">&lt;b></bpt>Hund<ept i="1">&lt;/b></ept></seg></tuv>
<tuv xml:lang="EN-us"><seg>A <bpt i="1">&lt;b></bpt>dog<ept i="1">&lt;/b></ept></seg></tuv></tu>
<tu><tuv xml:lang="en-US"><note>no</note><seg>A cat</seg></tuv><tuv xml:lang="de-DE"><seg>Eine Katze</seg></tuv></tu>
</body></tmx>"""
PAIRS = [("A <b>dog</b>", "Ein <b>Hund</b>"), ("A cat", "Eine Katze")]


def pairs_of(path, languages=None):
    return list(open_pairs(None, None, path, None, languages))


def test_tmx_is_read_from_its_source_language_unless_another_is_named(tmp_path):
    (tmp_path / "a.tmx").write_bytes(TMX.encode("utf-16"))
    assert pairs_of(tmp_path / "a.tmx") == PAIRS
    assert pairs_of(tmp_path / "a.tmx", ["de", "en"]) == [pair[::-1] for pair in PAIRS]
    (tmp_path / "a.tmx").write_bytes(TMX.replace("de-DE", "fr", 1).encode("utf-16"))
    with pytest.raises(tfm.UserError, match="has en-us, fr, de-de; name the source's and the target's"):
        pairs_of(tmp_path / "a.tmx")


def test_what_nobody_has_translated_or_reviewed_is_left_out(tmp_path):
    (
        tmp_path / "a.xlf"
    ).write_text("""<xliff><trans-unit><source>A <g>cat</g></source><target>Eine Katze</target></trans-unit>
        <trans-unit><source>a</source><target state="needs-review-translation">b</target></trans-unit>
        <trans-unit><source>c</source><target state="new">c</target></trans-unit>
        <trans-unit><source>d</source></trans-unit></xliff>""")
    (tmp_path / "a.po").write_text(
        'msgid "A cat"\nmsgid_plural "Cats"\nmsgstr[0] "Eine Katze"\nmsgstr[1] "Katzen"\n\n'
        '#, fuzzy\nmsgid "a"\nmsgstr "b"\n\nmsgid "c"\nmsgstr ""\n'
    )
    assert pairs_of([tmp_path / "a.xlf", tmp_path / "a.po"]) == [PAIRS[1], PAIRS[1], ("Cats", "Katzen")]


@pytest.mark.parametrize("kind", ["external", "growing"])
def test_an_entity_neither_reads_a_file_nor_fills_the_memory(tmp_path, kind):
    (tmp_path / "other.txt").write_text("other")
    growing = '<!ENTITY e0 "text">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    entities = growing if kind == "growing" else f'<!ENTITY e9 SYSTEM "{tmp_path / "other.txt"}">'
    text = TMX.replace('SYSTEM "tmx14.dtd"', f"[{entities}]").replace("A cat", "&e9;")
    (tmp_path / "a.tmx").write_bytes(text.encode("utf-16"))
    with pytest.raises(tfm.UserError, match="cannot read .* as XML"):
        pairs_of(tmp_path / "a.tmx")


def test_tables_and_aligned_files_may_be_mixed(tmp_path):
    for name, text in ("a.en", "A fish\n"), ("a.de", "Ein Fisch\n"):
        (tmp_path / name).write_text(text)
    assert list(open_pairs(tmp_path / "a.en", tmp_path / "a.de", PAIRS, None)) == [*PAIRS, ("A fish", "Ein Fisch")]


def test_only_the_last_suffix_says_that_a_file_is_a_memory(tmp_path):
    (tmp_path / "a.tmx.tsv").write_text("A cat\tEine Katze\n")
    assert pairs_of(tmp_path / "a.tmx.tsv") == [PAIRS[1]]
