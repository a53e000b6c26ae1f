"""The docs' commands, in the order that a reader meets them, on toy files and with toy sizes."""

import json
import re
import shlex
from pathlib import Path

import pytest

from tests.collection import write_collection
from tests.published import FOLDER
from tests.toy import QUICK, SMALL, SMALL_KINDS, flags, toy_documents, toy_pairs, write_documents
from tfm.cli.main import parse

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "README.zh.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
NOT_RUN = ("results.md", "scaling.md")  # they need the public data sets, or a cluster
SCRIPTS = {"python train.py": "tfm train", "python pretrain_bert.py": "tfm pretrain bert"}
SIZES = SMALL_KINDS | {"bert": SMALL | {"max_length": 64}, "gpt": SMALL_KINDS["gpt"] | {"max_length": 64}}


def commands(page):
    """Each `tfm` command's arguments, what is piped into it, and the files that it is redirected from and to."""
    text = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
    for script, same in SCRIPTS.items():
        text = text.replace(script, same)
    for line in text.splitlines():
        if found := re.search(r"(?:echo \"(.*)\" \| |^|srun |=')tfm (.*?)(?: < (\S+) > (\S+))?'?$", line):
            piped, arguments, *files = found.groups()
            yield [word for word in shlex.split(arguments, comments=True) if word != "..."], piped or "", files


def write_files():
    for part, count in ("train", 300), ("val", 5), ("test", 5):
        sources, targets = ("\n".join(side) + "\n" for side in zip(*toy_pairs(count), strict=True))
        for language, text in ("en", sources), ("de", targets), ("zh", targets):
            Path(f"{part}.{language}").write_text(text, encoding="utf-8")
    Path("news.csv").write_text("en,zh\n" + "".join(f"{a},{b}\n" for a, b in toy_pairs(300)))
    chat = ({"translation": {"zh": b, "en": a}} for a, b in toy_pairs(100, seed=1))
    Path("chat.jsonl").write_text("".join(json.dumps(record) + "\n" for record in chat))
    Path("corpus").mkdir()
    write_documents(Path("corpus/a.txt"), toy_documents(200))
    write_documents(Path("held-out.txt"), toy_documents(20, seed=1))
    rows = [f"{sentences[0]},topic {n % 4}\n" for n, sentences in enumerate(toy_documents(80))]
    for name in "reviews.csv", "test.csv":
        Path(name).write_text("text,label\n" + "".join(rows))
    questions = (f"{sentences[0]} {n},{sentences[1]} {n}\n" for n, sentences in enumerate(toy_documents(80)))
    Path("questions.csv").write_text("question,passage\n" + "".join(questions))
    write_collection(Path("papers"))
    Path("more.de").write_text("红猫。\n大狗。\n", encoding="utf-8")
    Path("terms.csv").write_text("cat,猫\n", encoding="utf-8")
    Path("guide.md").write_text("# big *cat*\n")
    Path("words.txt").write_text("oakwind\n")
    Path("lines.txt").write_text("oak\nred\n")
    Path("minimal-pairs.tsv").write_text("oak elm\telm oak\nred blue\tblue red\n")
    Path("word-pairs.tsv").write_text("oak\telm\t9\noak\tred\t2\nant\tbee\t8\nfog\tbee\t1\n")


def made_small(arguments):
    arguments = [str(FOLDER / "t5") if word.endswith("t5-small") else word for word in arguments]
    published = re.compile(r"(google[\w-]*|sentence-transformers|cross-encoder)/")
    arguments = ["runs/bert" if published.match(word) else word for word in arguments]
    for budget in {"--steps", "--epochs", "--minutes"} & set(arguments):
        del arguments[arguments.index(budget) : arguments.index(budget) + 2]
    if "--prefix" in arguments:
        return arguments + flags({"steps": 2, "valid_size": 4})
    if arguments[0] == "pretrain":
        return arguments + flags(SIZES[arguments[1]] | {"steps": 2, "batch_tokens": 512})
    return arguments + flags(
        {"train": QUICK | {"steps": 2}, "finetune": {"steps": 2}, "distill": {"steps": 2}}.get(arguments[0], {})
    )


@pytest.mark.parametrize("page", [page for page in PAGES if "```sh" in page.read_text("utf-8")], ids=lambda p: p.name)
def test_every_command_has_flags_that_exist(page):
    found = [arguments for arguments, _, _ in commands(page)]
    assert found
    assert all(parse(arguments)[1].command == arguments[0] for arguments in found)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for file, heading in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], heading


@pytest.mark.slow
def test_every_command_runs(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files()
    for page in (page for page in PAGES if page.name not in NOT_RUN):
        for arguments, piped, (source, output) in commands(page):
            if arguments[0] == "serve":  # it would not end
                continue
            status, out, err = command(*made_small(arguments), stdin=Path(source).read_text() if source else piped)
            assert status == 0, (page.name, arguments, err)
            if output:  # a model of two steps may write nothing
                Path(output).write_text(out.replace("\n", " red\n"), encoding="utf-8")
            assert Path(arguments[arguments.index("--out") + 1]).exists() if "--out" in arguments else out
