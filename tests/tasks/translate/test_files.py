"""HTML, Markdown, PO, XLIFF and SRT, through a translator that copies its input and one that writes it in capitals."""

import gettext
import re
import shutil
import subprocess

import polib
import pytest
from lxml import etree
from markdown_it import MarkdownIt

import tfm
from tests.tasks.translate.rewriting import rewriting
from tests.toy import WORDS

# Text between « and » is language.
HTML = """<!DOCTYPE html>
<html lang=en><head><title>«Our page»</title><style>p > a { color: red }</style>
<script>if (a < b) go()</script></head>
<body><!-- a note --><h1 class='x'>«Tips» &amp; «tricks»</h1>
<p>«Press» <a href="/a?b=1&amp;c=2"><b>«this»</b> «button»</a>«, or run» <code>make test</code>.<br>«Next line»
<p translate="no">Acme says hello</p><pre>keep <b>this</b></pre>
<a href=x><div>«One block»</div><div>«Another»</div></a>
<ul><li>«One» <img src="a.png" alt="a"> «two»<li>12</ul></body></html>
"""
MARKDOWN = """---
title: stays
---
# «A heading» #

> «Some» **«bold»** «and» *«slanted»* «text, with» `code`
> «and a» [«link»](https://example.com/a_(b) "A title") «to» <https://example.com>.

1. «First» [«item»][ref]
   - [x] «Done» ![a cat](cat.png) «now»[^1]

```python
print("kept")
```

    kept as code

| «Name» | «Use» |
|---|---|
| «a» \\| «b» | «not» \\*«bold»\\* |

<div>«Some HTML»</div>

[ref]: https://example.com
"""
SRT = """1
00:00:01,000 --> 00:00:02,500
{\\an8}<i>«Two lines»
«of text» & «more»</i>

7
00:00:03,000 --> 00:00:04,000
- «Who?»
- «Me.»

"""
XLIFF_1 = """<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2" version="1.2"><file><body><!-- a note -->
<trans-unit id="1"><source>«Press» <g id="1">«this»</g> «for» <x id="2"/> &amp; <bpt
  id="3">&lt;b></bpt>«more»<ept id="3">&lt;/b></ept></source></trans-unit>
<trans-unit id="2"><source>Done</source><target>Fertig</target></trans-unit>
<group translate="no"><trans-unit id="3"><source>Acme</source></trans-unit></group>
</body></file></xliff>"""
XLIFF_2 = """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en"><file id="f"><unit id="1">
<segment><source>«Press» <pc id="1">«this» <ph id="2"/></pc></source><target/></segment>
<segment><source>Done</source><target>Fertig</target></segment>
</unit></file></xliff>"""
PO = r"""msgid ""
msgstr ""
"Project-Id-Version: a\nPO-Revision-Date: 2020-01-01 00:00+0000\nLast-Translator: a\nLanguage-Team: a\nLanguage: ru\n"
"MIME-Version: 1.0\nContent-Type: text/plain; charset=ASCII\nContent-Transfer-Encoding: 8bit\n"
"Plural-Forms: nplurals=3; plural=(n%10==1 && n%100!=11 ? 0 : n%10>=2 && n%10<=4 ? 1 : 2);\n"

#: a.c:1
#, c-format
msgctxt "menu"
msgid "red %s cat % d big 5%%\n\tdog %ld.\n"
msgstr ""

#, c-format
msgid "one cat"
msgid_plural "%d cat"
msgstr[0] ""
msgstr[1] ""

msgid "fish"
msgstr "рыба"

#~ msgid "gone"
#~ msgstr ""
"""
REWRITES = pytest.mark.parametrize("rewrite", [str, str.upper])


def with_language(text, rewrite=str):
    return re.sub("«(.*?)»", lambda match: rewrite(match[1]), text)


def through(model, folder, name, text):
    (folder / name).write_bytes(text.encode())
    model.translate_file(folder / name, folder / f"new-{name}")
    return (folder / f"new-{name}").read_bytes().decode()


@REWRITES
@pytest.mark.parametrize(("name", "text"), [("a.html", HTML), ("a.SRT", SRT)])
@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_only_the_text_changes(tmp_path, name, text, rewrite, saved):
    found = through(rewriting(rewrite), tmp_path, name, saved(with_language(text)))
    assert found == saved(with_language(text, rewrite))


@REWRITES
def test_markdown_keeps_its_structure(tmp_path, rewrite):
    found, render = (
        through(rewriting(rewrite), tmp_path, "a.md", with_language(MARKDOWN)),
        MarkdownIt("js-default").render,
    )
    expected = with_language(MARKDOWN, rewrite)
    assert found.replace("<https://example.com/a_(b)>", "https://example.com/a_(b)") == expected
    assert render(found).count("<td>") == 2


@pytest.mark.parametrize(
    ("written", "html"),
    [("1. a *b* c", "<p>1. a *b* c</p>"), ("# [a](b) &amp;", "<p># [a](b) &amp;amp;</p>"), ("- a", "<p>- a</p>")],
)
def test_what_a_model_writes_stays_text_in_markdown(tmp_path, written, html):
    assert MarkdownIt().render(through(rewriting(lambda _: written), tmp_path, "a.md", "Text\n")).strip() == html


@REWRITES
@pytest.mark.parametrize("text", [XLIFF_1, XLIFF_2])
def test_xliff_gets_marked_targets(tmp_path, text, rewrite):
    found = etree.fromstring(through(rewriting(rewrite), tmp_path, "a.xlf", with_language(text)).encode())
    new, old = found.iter("{*}target")
    expected = next(etree.fromstring(with_language(text, rewrite)).iter("{*}source"))
    assert [new.text, *map(etree.tostring, new)] == [expected.text, *map(etree.tostring, expected)]
    assert new.get("state-qualifier") == "mt-suggestion" or "machine" in new.getparent().get("subState")
    assert (old.text, old.attrib) == ("Fertig", {})


@REWRITES
def test_po_keeps_what_is_translated_and_fills_each_plural_form(tmp_path, rewrite):
    first, plural, done, gone = polib.pofile(through(rewriting(rewrite), tmp_path, "a.po", PO))
    assert first.msgstr == with_language("«red» %s «cat» % d «big» 5%%\n\t«dog» %ld.\n", rewrite)
    assert (first.flags, first.msgctxt, first.occurrences) == (["fuzzy", "c-format"], "menu", [("a.c", "1")])
    assert plural.msgstr_plural == dict.fromkeys(range(3), f"%d {rewrite('cat')}")  # the first form is for 21 too
    assert (done.msgstr, done.flags, gone.msgstr) == ("рыба", [], "")


@pytest.mark.parametrize("kind", ["trained", "writes signs"])
def test_gettext_accepts_a_translated_catalogue(tmp_path, translator, kind):
    model = translator if kind == "trained" else rewriting(lambda text: "5 % " + " ".join(text.split()[::-1]))
    catalogue = polib.pofile(through(model, tmp_path, "a.po", PO))
    assert re.findall(r"%(?:%|s| d|ld|)", catalogue[0].msgstr.replace("%%", "")) == ["%s", "% d", "%ld"]
    if shutil.which("msgfmt"):
        subprocess.run(["msgfmt", "--check", "--use-fuzzy", "new-a.po"], cwd=tmp_path, check=True)
        with (tmp_path / "messages.mo").open("rb") as file:
            assert gettext.GNUTranslations(file).ngettext("one cat", "%d cat", 5) == catalogue[1].msgstr_plural[2]


def test_the_command_writes_a_file_of_the_same_kind(tmp_path, translator, command):
    (tmp_path / "a.md").write_text("# big cat.\n")
    run = "translate", translator.folder, "--input", tmp_path / "a.md"
    assert command(*run, "--out", tmp_path / "b.md")[0] == 0
    assert (tmp_path / "b.md").read_text() == command(*run)[1] == f"# {WORDS['big']}{WORDS['cat']}。\n"
    assert "must be a .md or .markdown file" in command(*run, "--out", tmp_path / "b.csv")[2]
    assert "which is the data" in command(*run, "--out", tmp_path / "a.md")[2]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.srt", "a title\nmore\n" + SRT, "line 1, is not part of a subtitle"),
        ("a.po", "msgid a\nb", "as PO"),
        ("a.xlf", "<a/>", "not XLIFF"),
    ],
)
def test_a_broken_file_is_refused(tmp_path, name, text, message):
    with pytest.raises(tfm.UserError, match=message):
        through(rewriting(), tmp_path, name, text)
    assert not (tmp_path / f"new-{name}").exists()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.html", "<p>hello H<sub>2</sub>O, x<sup>2</sup> and hello<sup>1</sup></p>"),
        ("a.html", '<nav><a href="1">Home</a><a href="2">hello</a> | <a href="3">hello you</a></nav>'),
        ("a.html", '<p><input type="checkbox"> hello <img></p><p><a><i class="icon"></i> hello </a></p>'),
        ("a.html", '<p>{% if a > b %}hello {{ a && b }}</p><?php echo "a > Hello"; ?><p>hello 10\u00a0km</p>'),
        ("a.md", '![logo](a.png) hello <Foo isOpen a={b}/> <a title="a<b" @click.stop>you</a>\n'),
        ("a.md", ":::note\nhello there\n:::\n\n!!! note\n    hello there\n"),
        ("a.md", '  <p align="center">\n  <img src="a.png"> hello\n  </p>\n\n- <div>\n    hello\n  </div>\n'),
        ("a.md", "hello[^1] you\n\u00a0\n\n$$\n\\frac{a}{b}\n$$\n\n[^1]: https://example.com\n"),
        ("a.md", "hello $\\{x\\}$ and $a*b*c\\_d$, $$a \\\\ b$$ or $HOME and `$PATH`\n"),
        ("a.md", "hello \\$x and y\\$\n"),
    ],
)
def test_a_file_with_one_word_translated_differs_in_that_word_alone(tmp_path, name, text):
    model = rewriting(lambda text: text.replace("hello", "hallo").replace("Hello", "wrong").replace("frac", "wrong"))
    assert through(model, tmp_path, name, text) == text.replace("hello", "hallo")


def test_a_page_in_another_charset_gets_references(tmp_path):
    page = '<meta charset="iso-8859-1"><p>hello</p>'
    assert through(rewriting(lambda _: "grüß"), tmp_path, "a.html", page) == page.replace("hello", "gr&#252;&#223;")


def test_a_page_is_read_as_browsers_read_it(tmp_path):
    assert through(rewriting(str.upper), tmp_path, "a.html", "<p>a &copy b &amp;copy</p>") == "<p>A © B &amp;COPY</p>"
    with pytest.raises(tfm.UserError, match="cannot read .* as HTML"):
        through(rewriting(), tmp_path, "a.html", f"&#{'9' * 5000}; a")


def test_po_keeps_the_doubled_braces_of_a_format(tmp_path):
    entry = '#, python-brace-format\nmsgid "one {{ two {name} three }}"\nmsgstr ""\n'
    assert 'msgstr "ONE {{ TWO {name} THREE }}"' in through(rewriting(str.upper), tmp_path, "a.po", entry)


def test_po_keeps_every_escape(tmp_path):
    found = through(rewriting(str.upper), tmp_path, "a.po", 'msgid "\\033[1mone\\a \\\\a"\nmsgstr ""\n')
    assert 'msgid "\\033[1mone\\a \\\\a"\nmsgstr "\\033[1mONE\\a \\\\A"' in found


def test_xliff_keeps_codes_that_cross_an_element_and_escaped_html(tmp_path):
    source = '<bpt id="1"/>«b» <g id="2">«c»<ept id="1"/> «d»</g> &lt;b&gt;«e»&lt;/b&gt; &amp;nbsp; «f»'
    text = f"<xliff><trans-unit><source>{with_language(source)}</source></trans-unit></xliff>"
    assert f">{with_language(source, str.upper)}</target>" in through(rewriting(str.upper), tmp_path, "a.xlf", text)
