"""The page in a real browser, with no network."""

import io

import numpy as np
import pytest
from matplotlib.image import imread

import tfm
from tests.browser import chromium
from tests.toy import random_encoder

pytestmark = pytest.mark.slow

TEXT = "ant bee oak elm red"
FLOAT16 = 1e-3
DESKTOP, PHONE = 1280, 390
at_both_widths = pytest.mark.parametrize("width", [DESKTOP, PHONE])
# The tokens at the height of each line's two ends, the head whose switch has its colour, and its opacity.
READ_LINES = """view => {
    const all = (selector) => [...view.shadowRoot.querySelectorAll(selector)];
    const top = all(".lines")[0].getBoundingClientRect().top;
    const at = (side, y) => all(`.${side} button`).findIndex((button) => {
        const box = button.getBoundingClientRect();
        return box.top < top + y.baseVal.value && top + y.baseVal.value < box.bottom;
    });
    const colours = all(".heads label").map((label) => label.style.getPropertyValue("--colour"));
    return all(".lines line").map((line) => [
        colours.indexOf(line.getAttribute("stroke")), at("queries", line.y1), at("keys", line.y2),
        Number(getComputedStyle(line).strokeOpacity),
    ]);
}"""
READ_PIXELS = "all => all.map(c => [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data])"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    return random_encoder(tmp_path_factory.mktemp("bert"), layers=3).attention(TEXT)


@pytest.fixture
def width():
    return DESKTOP


@pytest.fixture
def show(browser, tmp_path, width):
    """Opens an `Attention`, or any HTML. Any message in the console, or any request, fails the test."""
    file, faults, page = (
        tmp_path / "page.html",
        [],
        browser.new_page(offline=True, viewport={"width": width, "height": 800}),
    )
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("request", lambda request: request.url == file.as_uri() or faults.append(request.url))

    def show(content, before=""):
        file.write_text(content) if isinstance(content, str) else content.save(file)
        page.add_init_script(before)
        page.goto(file.as_uri())
        return page

    yield show
    page.close()
    assert faults == []


def assert_drawn(page, weights, part, least=0.01, view=0):
    """The lines are the `part` of one layer's `weights` that is above `least`, and nothing else."""
    drawn, expected = np.zeros((2, *weights.shape))
    for head, query, key, opacity in page.locator("tfm-attention").nth(view).evaluate(READ_LINES):
        assert min(head, query, key) >= 0
        drawn[head, query, key] += opacity
    expected[part] = np.where(weights.astype(np.float16).astype(float) > least, weights, 0)[part]
    assert expected.any()
    np.testing.assert_allclose(drawn, expected, atol=FLOAT16)


def numbers(page, side):
    return [float(text) for text in page.locator(f".{side} .number").all_text_contents()]


@pytest.mark.parametrize("before", ["", "delete Uint8Array.fromBase64"], ids=["new browser", "older browser"])
def test_the_pointer_picks_layers_heads_and_tokens(show, seen, before):
    page, weights = show(seen, before), seen.weights["encoder"]
    assert page.locator(".queries .token").all_text_contents() == ["[CLS]", *TEXT.split(), "[SEP]"]
    assert_drawn(page, weights[0], np.s_[:])
    page.get_by_role("radio", name="2").check()
    assert_drawn(page, weights[2], np.s_[:])

    page.locator(".queries button").nth(3).hover()
    assert_drawn(page, weights[2], np.s_[:, 3], least=0)
    assert numbers(page, "keys") == pytest.approx(weights[2, :, 3].mean(axis=0), abs=FLOAT16)

    page.get_by_role("checkbox", name="0").uncheck()
    assert_drawn(page, weights[2], np.s_[1])
    page.locator(".keys button").nth(4).hover()
    assert_drawn(page, weights[2], np.s_[1, :, 4], least=0)
    assert numbers(page, "queries") == pytest.approx(weights[2, 1, :, 4], abs=FLOAT16)

    page.locator(".queries button").nth(1).click()
    page.get_by_role("radio", name="1").check()
    assert_drawn(page, weights[1], np.s_[1, 1], least=0)
    page.locator(".lines").click()
    assert_drawn(page, weights[1], np.s_[1])

    page.get_by_role("button", name="none").click()
    assert page.locator(".lines line").count() == 0


def test_the_overview_draws_every_head_and_picks_one(show, seen):
    page, weights = show(seen), seen.weights["encoder"]
    opacities = np.reshape(page.locator("canvas").evaluate_all(READ_PIXELS), (*weights.shape, 4))[..., 3] / 255
    np.testing.assert_allclose(opacities, weights / weights.max(axis=(2, 3), keepdims=True), atol=0.005)
    page.get_by_role("button", name="layer 1, head 1").click()
    assert_drawn(page, weights[1], np.s_[1])


@at_both_widths
def test_the_keyboard_alone_reaches_everything(show, seen):
    page, weights = show(seen), seen.weights["encoder"]

    def press(keys):
        for key in keys.split():
            page.keyboard.press(key)

    press("Tab ArrowRight Tab Space")
    assert_drawn(page, weights[1], np.s_[1])
    press("Tab Tab Tab Tab ArrowDown ArrowDown")
    assert_drawn(page, weights[1], np.s_[1, 2], least=0)
    strongest = seen.keys["encoder"][weights[1, 1, 2].argmax()]
    assert f"“bee” looks most at “{strongest}”" in page.get_by_role("status").text_content()
    press("Tab Tab Escape ArrowDown ArrowDown Enter")
    assert_drawn(page, weights[2], np.s_[0])


def test_a_translator_has_three_kinds(show, translator):
    seen = translator.attention("red cat sees big fish.", "猫。")
    page = show(seen)
    for kind in ("cross", "decoder", "encoder"):
        page.get_by_role("radio", name=kind).check()
        assert page.locator(".queries .token").all_text_contents() == seen.queries[kind]
        assert page.locator(".keys .token").all_text_contents() == seen.keys[kind]
        assert_drawn(page, seen.weights[kind][0], np.s_[:])


def test_markup_among_the_tokens_shows_as_text(show):
    tokens = ["</script>", '<img src=x onerror="console.error(1)">', "<!-- body -->", "'&amp;", "猫", "\n"]
    kinds = ["<b>kind</b>", "other"]
    labels = dict.fromkeys(kinds, tokens)
    page = show(tfm.Attention(dict.fromkeys(kinds, np.eye(6)[None, None]), labels, labels))
    assert page.locator(".keys .token").all_inner_texts() == [*tokens[:-1], "\\n"]
    assert page.locator(".kinds label").all_inner_texts() == kinds
    page.locator(".queries button").nth(1).hover()
    assert tokens[1] in page.get_by_role("status").inner_text()
    assert page.locator("img").count() == 0


def test_views_on_one_page_are_apart_even_if_added_later_as_a_notebook_does(show, seen):
    page, weights = show("<!doctype html><body>" + 2 * seen._repr_html_()), seen.weights["encoder"]
    add = "html => document.body.append(document.createRange().createContextualFragment(html))"
    page.evaluate(add, seen._repr_html_())
    for view in (1, 2):
        page.locator("tfm-attention").nth(view).get_by_role("radio", name=str(view)).check()
    for view in range(3):
        assert_drawn(page, weights[view], np.s_[:], view=view)


def test_the_text_follows_the_theme(show, seen):
    page, colours = show(seen), []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.append(page.locator(".token").first.evaluate("token => getComputedStyle(token).color"))
    assert colours == ["rgb(0, 0, 0)", "rgb(255, 255, 255)"]


def test_a_large_page_says_which_lines_it_leaves_out_and_gives_them_on_hover(show):
    weights = np.random.default_rng(0).dirichlet([0.1] * 128, (12, 12, 128))
    tokens = {"encoder": [str(n) for n in range(128)]}
    page = show(tfm.Attention({"encoder": weights}, tokens, tokens))
    least = np.sort(weights[0].astype(np.float16), axis=None)[-2001]
    assert f"weights above {least:.3f}" in page.get_by_role("status").text_content()
    assert page.locator(".lines line").count() == np.sum(weights[0].astype(np.float16) > least)
    pooled = weights[11, 11].reshape(32, 4, 32, 4).max(axis=(1, 3))
    opacities = np.reshape(page.locator("canvas").last.evaluate_all(READ_PIXELS), (32, 32, 4))[..., 3] / 255
    np.testing.assert_allclose(opacities, pooled / pooled.max(), atol=0.005)
    page.get_by_role("radio", name="11").check()
    page.locator(".queries button").nth(127).hover()
    assert_drawn(page, weights[11], np.s_[:, 127], least=0)


def made_up(tokens, layers=2, heads=12, causal=False):
    weights = np.random.default_rng(0).dirichlet([1] * len(tokens), (layers, heads, len(tokens)))
    weights = np.tril(weights) / np.tril(weights).sum(axis=-1, keepdims=True) if causal else weights
    return tfm.Attention({"encoder": weights}, {"encoder": tokens}, {"encoder": tokens})


def summary(page):
    return page.get_by_role("status").text_content()


@at_both_widths
@pytest.mark.parametrize("side", ["queries", "keys"])
def test_all_of_the_page_can_be_seen(show, width, side):
    page = show(made_up(["[CLS]", "international", "relationships", "deteriorated", "猫", "[SEP]"]))
    page.locator(f".{side} .token").nth(2).click()
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    boxes = page.locator(".token, .number, .strip, .status, .lines, canvas, label").evaluate_all(
        """all => all.map(x => [x.getBoundingClientRect().left, x.getBoundingClientRect().right,
                                x.scrollWidth - x.clientWidth, x.scrollHeight - x.clientHeight])"""
    )
    left, right, cut_across, cut_down = np.transpose(boxes)
    assert (left.min() >= 0, right.max() <= width, (right - left).min() > 10) == (True, True, True)
    assert max(cut_across.max(), cut_down.max()) <= 1


@at_both_widths
def test_the_summary_names_only_tokens_that_can_be_seen(show):
    page = show(made_up(["one", "two", "three", "four"], causal=True))
    page.locator(".queries .token").nth(1).click()
    assert [word in summary(page) for word in ("one", "three", "four", "0.000")] == [True, False, False, False]
    page.locator(".keys .token").nth(3).click()
    assert [word in summary(page) for word in ("one", "two", "three")] == [False] * 3


@at_both_widths
def test_tab_keeps_the_token_on_its_way_to_the_overview(show, seen):
    page = show(seen)
    page.locator(".queries .token").nth(2).click()
    for key in "Tab", "Tab", "ArrowDown", "Enter":
        page.keyboard.press(key)
    assert_drawn(page, seen.weights["encoder"][1], np.s_[0, 2], least=0)


@at_both_widths
def test_another_kind_keeps_the_layer_and_the_heads(show):
    one, kinds = made_up(["a", "b", "c"], layers=3, heads=4), {"encoder": 3, "decoder": 3, "cross": 2}
    weights = {kind: one.weights["encoder"][::-1][:layers] ** len(kind) for kind, layers in kinds.items()}
    tokens = dict.fromkeys(kinds, one.keys["encoder"])
    page = show(tfm.Attention(weights, tokens, tokens))
    page.get_by_role("button", name="layer 2, head 3").click()
    for kind, layer in ("decoder", 2), ("cross", 1):
        page.get_by_role("radio", name=kind).check()
        assert_drawn(page, weights[kind][layer], np.s_[3])


@at_both_widths
@pytest.mark.parametrize("pinned", [True, False])
def test_the_view_stays_while_the_pointer_is_on_a_number(show, seen, pinned):
    page = show(seen)
    page.locator(".queries .token").nth(2).hover()
    if pinned:
        page.mouse.down()
        page.mouse.up()
        page.locator(".keys .token").nth(4).hover()  # which lies on the way
    page.locator(".keys .number").nth(4).hover()
    assert numbers(page, "keys") == pytest.approx(seen.weights["encoder"][0, :, 2].mean(axis=0), abs=FLOAT16)


@at_both_widths
def test_escape_clears_the_choice_after_a_click_on_blank_space(show, seen):
    page = show(seen)
    page.locator(".queries .token").nth(2).click()
    page.mouse.click(2, 790)
    assert "looks most at" in summary(page)
    page.keyboard.press("Escape")
    assert_drawn(page, seen.weights["encoder"][0], np.s_[:])


@at_both_widths
def test_no_head_hides_another(show):
    tokens = {"encoder": ["a", "b"]}
    page = show(tfm.Attention({"encoder": np.tile(np.eye(2), (1, 6, 1, 1))}, tokens, tokens))
    picture = imread(io.BytesIO(page.locator(".lines").screenshot()))[..., :3]
    column = {tuple(pixel) for pixel in picture[:, picture.shape[1] // 2]}
    for head in range(6):
        page.get_by_role("button", name=f"layer 0, head {head}").click()
        alone = imread(io.BytesIO(page.locator(".lines").screenshot()))[:, picture.shape[1] // 2, :3]
        colour = alone[alone.sum(axis=1).argmin()]
        assert min(np.abs(colour - pixel).max() for pixel in column) < 0.02


BOXES = "all => all.map(x => x.getBoundingClientRect()).map(box => [box.left, box.top + scrollY, box.width])"
IS_ON_TOP = """x => {
    const box = x.getBoundingClientRect();
    return x.contains(x.getRootNode().elementFromPoint(box.left + box.width / 2, box.top + box.height / 2));
}"""


@pytest.mark.parametrize("width", [DESKTOP, PHONE, 320])
def test_the_summary_stays_in_view_and_moves_nothing(show):
    page = show(made_up([["a", "internationalisation" * 2, "W" * 12][n % 3] for n in range(50)], heads=2))
    status, before = page.get_by_role("status"), page.locator(".token, .lines, canvas").evaluate_all(BOXES)
    for side, index in ("queries", 0), ("keys", 1), ("queries", 29), ("keys", 49):
        page.locator(f".{side} .token").nth(index).click()
        box = status.bounding_box()
        assert 0 <= box["y"] < box["y"] + box["height"] < 300
        assert status.evaluate(IS_ON_TOP)
        assert status.evaluate("x => [x.scrollHeight - x.clientHeight, x.scrollWidth - x.clientWidth]") == [0, 0]
        assert page.locator(".token, .lines, canvas").evaluate_all(BOXES) == before
    assert page.evaluate("scrollY") > 300
    above, below = (page.locator(".keys button").nth(index) for index in (9, 10))
    below.focus()
    page.evaluate("by => scrollBy(0, by)", above.bounding_box()["y"])
    assert not above.evaluate(IS_ON_TOP)
    page.keyboard.press("ArrowUp")
    assert above.evaluate(IS_ON_TOP)


@pytest.mark.parametrize(("text", "ground"), [("#111", "#fff"), ("#eee", "#111")])
def test_the_summary_can_be_read_in_a_notebooks_own_theme(show, seen, text, ground):
    page = show(f'<!doctype html><body style="color: {text}; background: {ground}">{seen._repr_html_()}')
    picture = imread(io.BytesIO(page.get_by_role("status").screenshot()))[..., :3]
    assert np.median(picture) == pytest.approx(int(ground[1], 16) / 15, abs=0.05)


def test_the_summary_tells_equal_tokens_apart_and_names_its_layer(show):
    weights, tokens = np.zeros((3, 1, 4, 4)), {"encoder": ["the", "cat", "the", "cat"]}
    weights[..., 1], weights[..., 3] = 0.25, 0.75
    page = show(tfm.Attention({"encoder": weights}, tokens, tokens))
    page.get_by_role("radio", name="2").check()
    assert summary(page).startswith("Layer 2:")
    for index in 0, 2:
        page.locator(".queries .token").nth(index).hover()
        others = "“cat” (token 3) 0.750, “cat” (token 1) 0.250"
        assert summary(page) == f"Layer 2, head 0, token {index}: “the” looks most at {others}."


def test_tab_passes_the_tokens_and_only_a_choice_pins_one(show, seen):
    page, weights = show(seen), seen.weights["encoder"][0]
    page.get_by_role("button", name="none").focus()
    for key, focused in ("Tab", "queries"), ("Tab", "keys"), ("Tab", "overview"), ("Shift+Tab", "keys"):
        page.keyboard.press(key)
        assert page.locator(f".{focused} button:focus").count() == 1
        assert_drawn(page, weights, np.s_[:])
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    assert_drawn(page, weights, np.s_[:, :, 0], least=0)


def test_right_to_left_tokens_keep_their_places_in_the_summary(show):
    page = show(made_up(["שלום", "עולם", "مرحبا", "##ים"]))
    page.locator(".queries .token").nth(3).hover()
    places = page.get_by_role("status").evaluate(
        """status => {
            const walker = document.createTreeWalker(status, NodeFilter.SHOW_TEXT), places = [];
            for (let node; (node = walker.nextNode()); ) for (let at = 0; at < node.length; at++) {
                const range = new Range();
                range.setStart(node, at), range.setEnd(node, at + 1);
                places.push([node.data[at], range.getBoundingClientRect().left]);
            }
            return places;
        }"""
    )
    ours = [left for character, left in places if character in "“”(),.0123456789"]
    assert len(ours) > 30
    assert ours == sorted(ours)
    (_, start), *_, (_, end) = [place for place in places if place[0] in "#ים"][:4]
    assert end < start  # within the token, ## comes first from the right
