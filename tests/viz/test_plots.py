import warnings

import jax
import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager

import tfm
from tests.toy import random_model, records
from tfm import plots
from tfm.viz import picture


def images(figure):
    return [np.asarray(image.get_array()) for axes in figure.axes for image in axes.images]


def labels(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def drawn_cleanly(figure):
    """Matplotlib warns of each character that it draws as a box."""
    with warnings.catch_warnings(action="error"):
        return figure._repr_png_().startswith(b"\x89PNG")


@pytest.fixture
def installed(monkeypatch):
    """The files of a machine's fonts, none at first, and none of which matplotlib has listed yet."""
    files, manager = [], font_manager.fontManager
    monkeypatch.setattr(manager, "ttflist", [font for font in manager.ttflist if "mpl-data" in font.fname])
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: files)
    caches = (picture._add_new_fonts, picture._name_the_font, manager._findfont_cached)
    for cache in caches:
        cache.cache_clear()
    yield files
    for cache in caches:
        cache.cache_clear()


def write_font(path, character):
    builder, glyphs = FontBuilder(1000), [".notdef", "only"]
    builder.setupGlyphOrder(glyphs)
    builder.setupCharacterMap({ord(character): "only"})
    builder.setupGlyf({name: TTGlyphPen(None).glyph() for name in glyphs})
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "One Character", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return str(path)


def test_chinese_shows_in_any_font_that_has_it(installed, tmp_path, capsys):
    installed.append(write_font(tmp_path / "font.ttf", "猫"))
    figure = plots.attention(np.eye(2), ["猫", "cat"])
    assert drawn_cleanly(figure)
    assert labels(figure.axes[0].xaxis) == ["猫", "cat"]
    assert capsys.readouterr().err == ""


def test_with_no_chinese_font_one_message_names_one(installed, capsys):
    figures = [plots.attention(np.eye(2), [word, "cat"]) for word in "猫狗"]
    assert drawn_cleanly(figures[0])
    assert labels(figures[0].axes[0].xaxis) == ["\\u732b", "cat"]
    (message,) = capsys.readouterr().err.splitlines()
    assert "Noto Sans CJK" in message


def test_tokens_are_never_mathematics_or_line_breaks():
    figure = plots.attention(np.eye(2), [r"$\nonsense{$", "a\nb"])
    assert drawn_cleanly(figure)
    assert labels(figure.axes[0].yaxis) == [r"$\nonsense{$", "a\\nb"]


def test_each_heat_map_is_under_its_own_title_and_beside_its_tokens():
    weights = np.random.default_rng(0).dirichlet([1] * 3, (2, 3, 2)).astype(np.float32)
    seen = tfm.Attention({"cross": weights}, {"cross": ["a", "b"]}, {"cross": ["x", "y", "z"]})
    axes = seen.plot().axes[0]
    assert len(axes.images) == 6
    for image, title in zip(axes.images, axes.texts, strict=True):
        layer, head = (int(part[-1]) for part in title.get_text().split(","))
        np.testing.assert_array_equal(image.get_array(), weights[layer, head])
        left, right, bottom, top = image.get_extent()
        for axis, low, high, tokens in ((axes.xaxis, left, right, "xyz"), (axes.yaxis, top, bottom, "ab")):
            ticks = zip(axis.get_ticklocs(), labels(axis), strict=True)
            assert "".join(label for place, label in ticks if low < place < high) == tokens
    np.testing.assert_array_equal(images(seen.plot("cross", layer=-1, head=1)), [weights[1, 1]])
    for options, message in (({"kind": "self"}, "must be cross"), ({"layer": 2}, "layer must be from 0 to 1")):
        with pytest.raises(tfm.UserError, match=message):
            seen.plot(**options)


def test_a_grid_says_when_it_has_no_room_for_labels():
    axes = plots.attention(np.zeros((4, 1, 100)), ["q"], ["k"] * 100).axes[0]
    assert labels(axes.xaxis) == []
    assert "too many to label" in axes.get_xlabel()


def test_a_mask_is_drawn_row_by_row():
    segments = np.array([[1, 1, 0], [1, 2, 2]])
    expected = [[[1, 0, 0], [1, 1, 0], [0, 0, 1]], [[1, 0, 0], [0, 1, 0], [0, 1, 1]]]
    np.testing.assert_array_equal(images(plots.mask(tfm.Mask(segments, segments, causal=True))), expected)


@pytest.mark.slow
def test_each_position_scheme_is_drawn_from_its_formula():
    def drawn(scheme):
        return images(
            plots.positions(tfm.Seq2Seq(tfm.Seq2SeqConfig(width=16, heads=2, max_length=6, positions=scheme)))
        )

    distances = np.abs(np.arange(6) - np.arange(6)[:, None])

    def cosines(width):
        return np.cos(distances[..., None] / 10000 ** (np.arange(0, width, 2) / width)).sum(axis=-1)

    np.testing.assert_allclose(drawn("sinusoidal")[1], cosines(16), atol=1e-5)
    np.testing.assert_allclose(drawn("rope")[1], 2 * cosines(8), atol=1e-5)
    np.testing.assert_allclose(drawn("alibi")[1], -distances / 16)
    with pytest.raises(tfm.UserError, match="give its params"):
        drawn("learned")
    model, params = random_model(positions="learned")
    np.testing.assert_array_equal(images(plots.positions(model, params))[0], params["params"]["embedding"]["positions"])


def test_next_tokens_shows_the_probabilities_that_the_search_found(translator):
    found, figure = translator.search(["red cat."])[0][0], plots.next_tokens(translator, "red cat.")
    one_hot, given = images(figure)
    assert given[one_hot == 1] == pytest.approx(found.probabilities, abs=1e-4)
    assert given.sum(axis=1) == pytest.approx(1, abs=1e-4)
    assert [bar.get_width() for bar in figure.axes[2].patches] == pytest.approx(-np.log(found.probabilities), abs=1e-4)


def test_next_tokens_takes_other_weights(translator):
    zeros = jax.tree.map(np.zeros_like, translator.params)
    bars = plots.next_tokens(translator, "red cat.", "红猫。", params=zeros).axes[2].patches
    assert [bar.get_width() for bar in bars] == pytest.approx([np.log(len(translator.tokenizer))] * len(bars))
    assert len(bars) == len(translator.tokenizer.encode("红猫。")) + 1


@pytest.mark.slow
@pytest.mark.parametrize("beam", [1, 4])
def test_the_tree_has_a_full_beam_at_each_step_and_marks_the_translation(translator, beam):
    found = translator.search(["red cat."], beam=beam)[0][0]
    boxes = plots.beam_tree(translator, "red cat.", beam=beam).axes[0].texts
    letters = picture.Lettering(found.tokens)
    blue = [box.get_text().split("\n") for box in boxes if box.get_bbox_patch().get_facecolor() != (1, 1, 1, 1)]
    assert [token for token, _ in blue] == [letters(token) for token in found.tokens]
    assert [float(score) for _, score in blue] == pytest.approx(np.cumsum(np.log(found.probabilities)), abs=0.006)
    live = [box.get_position()[0] for box in boxes if not box.get_text().startswith("</s>")]
    assert set(np.bincount(live)[1:]) == {beam}


def test_curves_are_those_of_the_run(translator):
    losses = [record["loss"] for record in records(translator.folder) if "loss" in record]
    assert list(plots.curves(translator.folder).axes[0].lines[0].get_ydata()) == losses


def test_mistakes_are_refused(translator, tmp_path):
    long = tfm.Bert(tfm.BertConfig(max_length=8192))
    for plot, message in (
        (lambda: plots.curves(tmp_path), "no metrics"),
        (lambda: plots.attention(np.ones(3), ["a"]), r"not the shape \(3,\)"),
        (lambda: plots.mask(tfm.Mask(np.ones((17, 4)), np.ones((17, 4)))), "at most 16 rows"),
        (lambda: plots.positions(long, length=2000), "from 2 to 1024"),
        (lambda: plots.positions(translator), "give its .module"),
        (lambda: plots.beam_tree(translator, "red", beam=17), "keep to a beam of 16"),
        (lambda: plots.next_tokens("runs/en-de", "red"), "needs a translator"),
    ):
        with pytest.raises(tfm.UserError, match=message):
            plot()
