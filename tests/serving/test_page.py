"""The page's jobs in a real browser, on a phone's screen and by keyboard alone."""

import contextlib

import pytest
from playwright.sync_api import expect

import tfm
from tests.browser import chromium
from tests.published import FOLDER
from tests.serving.served import serving, with_head
from tests.toy import random_encoder

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def opened(browser):
    @contextlib.contextmanager
    def open(model, **options):
        with serving(model, **options) as served:
            page, faults, asked = browser.new_page(viewport={"width": 320, "height": 640}), [], []
            page.on("pageerror", lambda error: faults.append(error))
            page.on("request", lambda request: asked.append(request.url))
            page.goto(served.url)
            yield page
            assert page.evaluate("document.documentElement.scrollWidth") <= 320
            assert (faults, page.locator("img").count()) == ([], 0)
            assert all(url.startswith(served.url) for url in asked)
            page.close()

    return open


def ask(page, *texts):
    expect(page.locator("textarea").first).to_be_focused()
    for text in texts:
        page.keyboard.insert_text(text)
        page.keyboard.press("Tab")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#result > *, #problem:not(:empty)").first).to_be_visible()


def test_a_translation_has_its_confidence_and_a_key_is_asked_for(opened, translator):
    with opened(translator, key="secret") as page:
        for key in "guess", "secret":
            expect(page.get_by_label("key")).to_be_focused()
            page.get_by_label("key").fill(key)
            page.keyboard.press("Enter")
            expect(page.get_by_role("alert")).to_have_text("That is not its key." if key == "guess" else "")
        ask(page, f"red cat.{MARKUP}")
        ((best,),) = translator.search([f"red cat.{MARKUP}"])
        expect(page.locator(".text")).to_have_text(best.text)
        expect(page.locator("li")).to_have_text(f"Confidence{best.confidence:.1%}")


def test_labels_are_bars(opened):
    model = with_head("classify", labels=[MARKUP, "好" * 60], texts=1)
    scores = sorted(model.predict(["oak elm"])[0]["scores"].items(), key=lambda pair: -pair[1])
    with opened(model) as page:
        ask(page, "oak elm")
        expect(page.locator("li")).to_have_text([f"{label}{score:.1%}" for label, score in scores])
        assert f"{scores[0][1]:.1%}" in page.locator(".bar").first.get_attribute("style")


@pytest.mark.parametrize("kind", ["tag", "qa"])
def test_entities_and_answers_are_marked_in_the_text(opened, kind):
    text = f"🦜🦜 oak elm {MARKUP} red blue pine"
    model = with_head("tag", labels=["B-x", "B-y"]) if kind == "tag" else with_head("qa")
    texts = [text] if kind == "tag" else ["oak?", text]
    (record,) = model.predict(["\t".join(texts)])
    with opened(model) as page:
        ask(page, *texts)
        expected = [one["text"] for one in record["entities"]] if kind == "tag" else [record["answer"]]
        assert page.locator("mark").all_text_contents() == expected != []
        expect(page.locator(".text")).to_have_text(text)


def test_a_bert_fills_masks_says_what_is_wrong_and_ranks(opened):
    model, texts = random_encoder("bert", layers=1), ["oak elm", MARKUP, "🦜🦜"]
    with opened(model) as page:
        ask(page, "oak")
        expect(page.get_by_role("alert")).to_contain_text("has no [MASK]")
        page.locator("textarea").fill("oak [MASK]")
        page.keyboard.press("Control+Enter")
        expect(page.locator("bdi")).to_have_text([one["token"] for one in model.fill_mask(["oak [MASK]"])[0][0]])
        for key in "Shift+Tab", "ArrowRight", "Tab":
            page.keyboard.press(key)
        ask(page, "oak", "\n".join(texts))
        expect(page.locator("bdi")).to_have_text([texts[rank["index"]] for rank in model.rank("oak", texts)])
        expect(page.locator(".notice")).to_contain_text("Text 3 is mostly unknown")


def test_a_gpt_goes_on_from_a_prompt(opened):
    with opened(tfm.load(FOLDER / "gpt2")) as page:
        ask(page, "the cat")
        expect(page.locator(".text b")).to_have_text("the cat")
