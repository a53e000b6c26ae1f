"""Times the opening of an attention page: `python -m benchmarks.speed.attention_page [--model MODEL] [--tokens N]`."""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import tfm
from tests.browser import chromium

SENTENCE = "the old man walked to the river and his dog ran after him ."
PAINTED = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def seconds_to_open(browser, file: Path) -> float:
    """From asking for the file until a screenshot holds the drawn view, so that painting counts too."""
    page = browser.new_page(viewport={"width": 1920, "height": 1080}, offline=True)
    started = time.perf_counter()
    page.goto(file.as_uri())
    page.evaluate(PAINTED)
    page.screenshot(type="jpeg")
    seconds = time.perf_counter() - started
    assert page.locator(".lines line").count()
    page.close()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google-bert/bert-base-uncased")
    parser.add_argument("--tokens", type=int, default=128)
    arguments = parser.parse_args()
    words = (SENTENCE.split() * arguments.tokens)[: arguments.tokens - 2]
    seen = tfm.load(arguments.model).attention(" ".join(words))
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        file = Path(folder, "attention.html")
        seen.save(file)
        seconds = [round(seconds_to_open(browser, file), 2) for _ in range(7)]
        report = {"shape": seen.weights["encoder"].shape, "megabytes": round(file.stat().st_size / 1e6, 1)}
    print(json.dumps(report | {"median_seconds": statistics.median(seconds), "seconds": seconds}))


if __name__ == "__main__":
    main()
