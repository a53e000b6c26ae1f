"""Nothing that is not language gets changed: placeholders, tags, numbers and terms."""

import json
import random
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import tfm
from tests.published import FOLDER
from tests.tasks.translate.rewriting import rewriting
from tests.toy import assert_close, toy_pairs
from tfm.data.markup.inlines import Inline, written
from tfm.data.markup.literals import LITERAL
from tfm.data.markup.tags import TaggedLine, keeps_markup
from tfm.tasks.translate.drafts import Draft
from tfm.tasks.translate.passages import passages_of, words_of
from tfm.tasks.translate.restoring import restored

LITERALS = [
    *[
        "%s",
        "%5.2f",
        "%1$d",
        "%(user)s",
        "%lu",
        "{name}",
        "{0:>8}",
        "${HOME}",
        "{{ user.name }}",
        "`ls -l`",
        "🙂",
        "👩‍👩‍👧",
    ],
    *["https://example.com/a?b=1#c", "help@example.com", "~/notes.txt", r"C:\Temp\a.log", "--dry-run", "max_length"],
]


@pytest.mark.parametrize("literal", LITERALS)
@pytest.mark.parametrize("sentence", ["See {}, now.", "({})", "请看{}。"])
def test_a_literal_is_found_whole(literal, sentence):
    assert [match[0] for match in LITERAL.finditer(sentence.replace("{}", literal))] == [literal]


@pytest.mark.parametrize("text", ["50% of it, and/or 5%off", "It costs $5, e.g. in the U.S.", "So -- 1/2 is <3 © #1"])
def test_language_has_no_literal(text):
    assert not LITERAL.search(text)


@pytest.mark.parametrize("kind", ["published", "trained here"])
def test_each_literal_comes_out_once_and_tags_stay_well_formed(kind, translator):
    model, rng = tfm.load(FOLDER / "t5") if kind == "published" else translator, random.Random(0)
    cases = []
    for source, _ in toy_pairs(24):
        words, literals = source[:-1].split(), rng.sample(LITERALS, rng.randint(1, 2))
        words = words[:2]
        for literal in literals:
            words.insert(rng.randint(0, len(words)), literal)
        for name in rng.sample("bi", rng.randint(0, 2)):
            place = rng.randrange(len(words))
            words[place] = f"<{name}>{words[place]}</{name}>"
        cases.append((" ".join(words) + ".", literals))
    found = model.search([line for line, _ in cases], prefix="translate:" * (kind == "published"), beam=2, n_best=2)
    for (line, literals), translations in zip(cases, found, strict=True):
        for text in (translation.text for translation in translations):
            assert [text.count(literal) for literal in literals] == [1] * len(literals), (line, text)
            assert keeps_markup(line, text)
            assert "</" not in line or ElementTree.fromstring(f"<p>{text}</p>") is not None


def test_words_are_aligned_by_the_mean_of_the_cross_attention(translator, command):
    source, target = (
        [*translator.tokenizer.encode(text), translator.tokenizer.end_id] for text in ("big fish.", "大鱼。")
    )
    (found,) = translator.network.attention([(source, target)])
    assert_close(found, translator.attention("big fish.", "大鱼。").weights["cross"].mean(axis=(0, 1)))
    _, out, _ = command("translate", translator.folder, "--json", stdin="big <b>fish</b>.\nbig fish.\n")
    marked, plain = (json.loads(record)["alignment"] for record in out.splitlines())
    assert marked == plain
    assert (plain["source"], plain["target"], len(plain["links"])) == (["big", "fish", "."], ["大", "鱼", "。"], 3)
    ((copied,),) = rewriting(str.upper).search(["One two. {x} three<br>four"], align=True)
    assert copied.alignment.target == ["ONE", "TWO", ".", "{x}", "THREE", "FOUR"]
    assert copied.alignment.links == [(n, n) for n in range(6)]


def test_evaluate_says_how_much_markup_was_kept(translator):
    pairs = [("big <b>red cat</b>.", "大"), ("red.", "红")]
    assert [translator.evaluate(pairs=pairs, markup=mode)["markup_kept"] for mode in ("auto", "none")] == [100, 0]
    assert "markup_kept" not in translator.evaluate(pairs=pairs[1:])


@pytest.mark.parametrize(
    ("line", "order", "expected"),
    [
        ("<a>one <b>two</b></a> three", [2, 1, 0], "three <a><b>two</b> one</a>"),
        ("<a>one</a> <b>two</b> <c>three</c>", [2, 0], "<c>three</c> <a>one</a><b></b>"),
        ("one <img/> two<x/> three", [0, 1, 2], "one <img/> two<x/> three"),
    ],
)
def test_tags_go_where_the_links_lead(line, order, expected):
    _, passage, _ = passages_of(TaggedLine(line).inlines)
    draft = Draft(passage, passage.words, [word.text for word in passage.words], {})
    words, _ = words_of(" ".join(passage.words[number].text for number in order))
    text = written(restored(draft, words, {}, np.eye(3)[order])[2])
    assert text.replace("<b></b>", "") == expected.replace("<b></b>", "")
    assert text.count("<b></b>") == expected.count("<b></b>")


@pytest.mark.parametrize(
    ("rewrite", "line", "expected"),
    [
        (str.upper, "Open <file> or %dpx & go", "OPEN <file> OR %dpx & GO"),
        (
            str.upper,
            "<p>R&amp;D <code>a &lt; b</code> &nbsp1 &own;</p>",
            "<p>R&amp;D <code>a &lt; b</code> &amp;NBSP1 &own;</p>",
        ),
        (str.upper, "Go to Łódź 🙂", "GO TO Łódź 🙂"),
        (str.upper, "%d file%s\tof\n%s", "%d FILE%s\tOF\n%s"),
        (str.upper, '<b>a<br>b</b> <i translate="no">c</i>', '<b>A<br>B</b> <i translate="no">c</i>'),
        (lambda text: text + " < <u> %d X2", "<b>a</b> {b} c", "<b>a</b> {b} c &lt; X2"),
        (lambda text: text + " X1", "a {b} c", "a {b} c"),
        (lambda text: re.sub(r"X1|4711", "zz", text), "one {b} two", "one {b} two"),
        (lambda text: " ".join(text.split()[::-1]), "a {x} b {y}", "{y} b {x} a"),
        (lambda text: " ".join(text.split()[::-1]), "a %s b %d", "%s a %d b"),
        (lambda text: " ".join(text.split()[::-1]), '%d a <a href="%s">b</a>', 'a %d <a href="%s">b</a>'),
    ],
)
def test_whatever_the_model_writes(rewrite, line, expected):
    assert rewriting(rewrite).translate([line]) == [expected]


def test_any_nest_of_tags_survives_a_model_that_drops_repeats_and_shuffles():
    rng = random.Random(0)

    def garbled(text):
        words = text.split()
        return " ".join(rng.choices([*words, "<", "&", "%s", "</b>"], k=rng.randint(0, len(words) + 1)))

    def fragment(depth):
        leaves = [
            "one",
            "two.",
            "Three",
            "猫",
            "&amp;",
            "%d",
            "{x}",
            "🙂",
            "<br/>",
            "<x/>",
            "<code>c</code>",
            "12",
            "\t",
        ]
        if depth and rng.random() < 0.4:
            name = rng.choice(["a", "b", "i", "li"])
            return f"<{name}>{text(depth - 1)}</{name}>"
        return rng.choice(leaves)

    def text(depth):
        return "".join(fragment(depth) + rng.choice(["", " ", " "]) for _ in range(rng.randint(0, 4)))

    lines = [f"<p>{text(3)}</p>" for _ in range(400)]
    for line, (found,) in zip(lines, rewriting(garbled).search(lines, align=True), strict=True):
        kept = re.compile(r"<[^>]*>|%[ds]|\{x\}|🙂")
        assert sorted(kept.findall(found.text)) == sorted(kept.findall(line)), (line, found.text)
        assert ElementTree.fromstring(found.text).tag == "p"


def test_a_long_line_is_cut_into_passages_and_deep_tags_are_refused():
    line = "<b>" + "One {x} two. " * 1500 + "12</b>"
    assert rewriting(str.upper).translate([line]) == [line.replace("One", "ONE").replace("two", "TWO")]
    with pytest.raises(tfm.UserError, match="nested more than 100 deep"):
        rewriting().translate(["<b>" * 200 + "a" + "</b>" * 200])
    assert list(passages_of([Inline("text", " 12 ")])) == [[Inline("text", " 12 ")]]


@pytest.mark.parametrize(
    ("written", "warns"), [("1.000 und 3,5", False), ("3,5 und 1 000", False), ("100 und 3,5", True)]
)
def test_a_number_that_changes_gets_a_warning(written, warns, capsys):
    rewriting(lambda _: written).translate(["1,000 and 3.5"])
    assert ("has a number that its translation changes" in capsys.readouterr().err) == warns


def test_a_summary_is_not_given_the_sources_markup():
    model = tfm.load(FOLDER / "t5")
    assert model.translate(["red {x}"], prefix="summarize:") == model.translate(
        ["red {x}"], prefix="summarize:", markup="none"
    )


@pytest.mark.parametrize(
    "text",
    [
        "hard hat\tHelm\nhat\tHut\nUS\tUSA\nAcme\t\n",
        "\ufeffOur terms\r\n\r\nTarget;Source;Note\r\nHelm;hard hat;\r\nHut;hat;a noun\r\nUSA;US;\r\nAcme;Acme;\r\n",
    ],
)
def test_a_glossary_gives_each_whole_term_its_translation(tmp_path, text):
    (tmp_path / "terms.csv").write_bytes(text.encode())
    lines = ["a Hard hat, a <b>hat</b> that Acme sent us in the US"]
    found = rewriting(str.swapcase).translate(lines, glossary=tmp_path / "terms.csv")
    assert found == ["A Helm, A <b>Hut</b> THAT Acme SENT US IN THE USA"]


def test_a_term_is_used_by_a_model_that_cannot_copy(translator):
    pairs, terms = [("big red cat.", "大红虎。"), ("dog sees fish.", "狗看鱼。")], {"cat": "虎", "fish": None}
    first, second = translator.translate([source for source, _ in pairs], glossary=terms)
    assert (first.count("虎"), second.count("fish")) == (1, 1)
    assert translator.evaluate(pairs=pairs, glossary=terms)["terms_kept"] == 100
    with pytest.raises(tfm.UserError, match="entry 2 of the glossary gives 'cat' a second translation"):
        translator.translate(["cat"], glossary=[("cat", "虎"), ("cat", "猫")])


def test_a_text_keeps_its_line_breaks_with_or_without_tags():
    texts = ["one\ntwo.\r\n\r\nthree", "one\n<b>two</b>"]
    assert rewriting(str.upper).translate(texts) == ["ONE\nTWO.\r\n\r\nTHREE", "ONE\n<b>TWO</b>"]
    assert rewriting(str.upper).translate(texts[:1], segment="none") == ["ONE TWO.    THREE"]
