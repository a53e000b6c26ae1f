"""A toy corpus in BEIR's layout. An insect and a colour ask for a tree and a kind of weather."""

import json

from tests.toy import TOPICS

INSECTS, TREES, COLOURS, WEATHER = map(str.split, TOPICS)
PLACES = [(a, b) for a in range(5) for b in range(5)]
QUERIES = {f"q{a}{b}": f"{INSECTS[a]} {COLOURS[b]}" for a, b in PLACES}
DOCUMENTS = {f"d{a}{b}": f"{TREES[a]} {WEATHER[b]}" for a, b in PLACES}
JUDGEMENTS = [(f"q{a}{b}", f"d{a}{b}", 1) for a, b in PLACES]


def write_collection(folder, documents=DOCUMENTS, queries=QUERIES, judgements=JUDGEMENTS):
    """Both splits have the same judgements."""
    (folder / "qrels").mkdir(parents=True, exist_ok=True)
    for name, texts in ("corpus", documents), ("queries", queries):
        lines = (json.dumps({"_id": id, "text": text}) + "\n" for id, text in texts.items())
        (folder / f"{name}.jsonl").write_text("".join(lines))
    rows = [("query-id", "corpus-id", "score"), *judgements]
    for split in "train", "test":
        (folder / f"qrels/{split}.tsv").write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    return folder
