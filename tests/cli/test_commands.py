import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import tfm
from tests.published import FOLDER
from tests.toy import QUICK, flags, records, toy_pairs
from tfm.runtime import extras

ROOT = Path(__file__).parents[2]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sources, targets = zip(*toy_pairs(300), strict=True)
    for name, lines in {"en": sources, "zh": targets, "short": targets[1:], "empty": [], "blank": [""] * 300}.items():
        Path(name).write_text("".join(line + "\n" for line in lines), encoding="utf-8")
    Path("gbk").write_bytes("\n".join(targets).encode("gbk"))
    Path("pairs").write_text("".join(f"{b}\t{a}\n" for a, b in toy_pairs(300)), encoding="utf-8")
    return tmp_path


@pytest.mark.slow
@pytest.mark.slowest
def test_the_script_trains_with_the_default_optimizer_and_describes_its_run(files):
    options = {name: value for name, value in QUICK.items() if name != "optimizer"} | {"epochs": 2, "dtype": "bfloat16"}
    arguments = [sys.executable, ROOT / "train.py", "--pairs", "pairs", "--columns", "1", "0", *flags(options)]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    for part in ("held out", " device", "data parallel", "bfloat16", "parameters", "global batch", "tokens/s"):
        assert part in done.stderr
    assert "\x1b" not in done.stderr
    first, *_, last, _ = records(files / "runs/translator")
    assert last["loss"] < first["loss"]
    assert (files / "runs/translator/valid.source").read_text().isascii()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--source missing --target zh", "cannot read missing: No such file"),
        ("--source empty --target empty", "the data is empty"),
        ("--source en --target blank", "the data is empty"),
        ("--source en --target short", "en has 300 lines and short has 299"),
        ("--source en --target gbk", "gbk, line 1, is not UTF-8"),
        ("--source en --target zh --valid-source en --valid-target short", "short has 299"),
        ("--source en", "--source and --target go together"),
        ("--pairs pairs --columns 0 5", "no single column 5"),
        ("--pairs pairs --steps 3 --epochs 2", "not --steps and --epochs"),
        ("--pairs pairs --steps 0", "--steps must be at least 1"),
        ("--pairs pairs --steps many", "--steps"),
        ("--pairs pairs --learning-rate nan", "--learning-rate must be a finite number"),
        ("--pairs pairs --dropout 1", "--dropout must be below 1"),
        ("--pairs pairs --heads 5", "multiple of --heads 5"),
        ("--pairs pairs --preset huge", "--preset"),
        ("--pairs pairs --best-metric rouge", "--best-metric must be one of"),
        ("--pairs pairs --vocab-size 20", "the least that works"),
        ("--pairs pairs --tokenizer en", "not a SentencePiece model"),
        ("--pairs pairs --init nowhere", "no folder nowhere"),
        ("--pairs pairs --out .", "holds files that are not a run's"),
        ("--pairs pairs --out en", "is a file"),
        ("--pairs pairs --stpes 3", "--stpes"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(files, command, arguments, message):
    before = {path: path.read_bytes() for path in files.rglob("*") if path.is_file()}
    status, out, err = command("train", *arguments.split())
    assert (status, out, len(err.splitlines())) == (1, "", 1)
    assert message in err
    assert {path: path.read_bytes() for path in files.rglob("*") if path.is_file()} == before


def test_runs_share_a_cache_by_content(files, command):
    shared = ["--cache", "cache", "--prepare-only", *flags(QUICK)]
    assert command("train", "--source", "en", "--target", "zh", *shared)[0] == 0
    stores = sorted(path for path in Path("cache").iterdir() if "survey" not in path.name)
    assert command("train", "--pairs", "pairs", "--columns", "1", "0", *shared)[0] == 0
    assert sorted(path for path in Path("cache").iterdir() if "survey" not in path.name) == stores
    assert not Path("runs").exists()


def test_translate_gives_a_line_for_each_line(translator, command):
    lines = "\ufeff\nred cat.\r\n\nbig dog.\n\n"
    assert command("translate", translator.folder, stdin=lines) == (0, "\n红猫。\n\n大狗。\n\n", "")
    _, out, _ = command("translate", translator.folder, "--n-best", 3, stdin=lines)
    assert [line.count("\t") for line in out.splitlines()] == [0, 2, 0, 2, 0]


@pytest.mark.parametrize(("name", "warned"), [("lines.txt", False), ("rows.CSV", True)])
def test_a_command_that_takes_only_lines_warns_of_a_table(command, tmp_path, name, warned):
    (tmp_path / name).write_text("red [MASK].\n")
    _, out, err = command("fill-mask", FOLDER / "bert", "--input", tmp_path / name)
    assert (out.count("\n"), "not as a table" in err) == (1, warned)


def test_the_packages_that_a_hint_names_are_those_of_its_extra():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert extras.PACKAGES.items() <= project["optional-dependencies"].items()


def test_json_has_confidence_and_shows_control_characters_as_text(translator, command):
    _, out, _ = command(
        "translate", translator.folder, "--json", "--n-best", 3, stdin="red cat.\n\n\x1b[2J\u2028\x9b\n"
    )
    first, blank, odd = map(json.loads, out.splitlines())
    assert (first["text"], blank["text"], odd["source"]) == ("红猫。", "", "\x1b[2J\u2028\x9b")
    assert len(first["tokens"]) == len(first["probabilities"])
    assert first["confidence"] > first["n_best"][2]["confidence"] > 0
    assert out.replace("\n", "").isprintable()


def test_n_best_above_the_beam_is_refused(translator, command):
    status, _, err = command("translate", translator.folder, "--beam", 2, "--n-best", 3)
    assert status == 1
    assert "--n-best 3 is above --beam 2" in err


@pytest.mark.slow
def test_evaluate_prints_one_object_for_either_form_of_data(translator, files, command):
    _, aligned, _ = command("evaluate", translator.folder, "--source", "en", "--target", "zh")
    assert command("evaluate", translator.folder, "--data", "pairs", "--columns", 1, 0)[1] == aligned
    assert set(json.loads(aligned)) == {"bleu", "chrf", "bleu_signature", "chrf_signature", "examples"}
    assert json.loads(aligned)["examples"] == 300


def test_help_does_not_import_jax():
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "tfm", "--help"], capture_output=True, text=True)
    assert "translate" in done.stdout
    assert "jax" not in done.stderr


def test_every_public_name_exists():
    assert [getattr(tfm, name).__name__.removeprefix("tfm.") for name in tfm.__all__] == tfm.__all__


def test_text_given_as_an_argument_gets_a_hint(translator, command):
    status, _, err = command("translate", translator.folder, "red cat.")
    assert status == 1
    assert "pipe the text in, or give --input FILE; see tfm translate --help" in err
