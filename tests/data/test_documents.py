import gzip
import json

import pytest

from tfm import UserError
from tfm.data.readers.documents import Documents
from tfm.data.sentences import cut_sentences

EXPECTED = [(0, "One. Two."), (0, "Three."), (1, "猫。")]
SAVED_AS = {
    "blank.txt": "One. Two.\nThree.\n\n猫。\n",
    "windows.txt": "\ufeff\r\nOne. Two.\r\nThree.\r\n \t\r\n\r\n猫。",
    "wiki": '<doc id="1" title="a">\nOne. Two.\n\nThree.\n</doc>\n<doc id="2">\n\n</doc>\n<doc id="3">\n猫。\n</doc>\n',
    "lines": json.dumps({"id": 1, "text": "One. Two.\n\nThree."}) + "\n\n" + json.dumps({"Text": "猫。"}) + "\n",
    "array.json": json.dumps([{"text": "One. Two.\n\nThree."}, {"text": "猫。"}], indent=1),
}


@pytest.mark.parametrize("name", SAVED_AS)
@pytest.mark.parametrize("zipped", [False, True])
def test_each_format_gives_the_same_documents(tmp_path, name, zipped):
    path, content = tmp_path / (name + ".gz" * zipped), SAVED_AS[name].encode()
    path.write_bytes(gzip.compress(content) if zipped else content)
    assert list(Documents(path)) == EXPECTED


@pytest.mark.parametrize(
    ("split", "numbers"), [("blank", [0, 0, 1, 2, 2, 3]), ("line", [0, 1, 2, 3, 4, 5]), ("file", [0, 0, 0, 1, 1, 1])]
)
def test_folders_and_globs_are_read_in_order_and_once(tmp_path, split, numbers):
    (tmp_path / "sub").mkdir()
    for name in ("a.txt", "sub/b.txt", ".DS_Store"):
        (tmp_path / name).write_text(SAVED_AS["blank.txt"], encoding="utf-8")
    for paths in (tmp_path, f"{tmp_path}/**/*.txt", [tmp_path / "a.txt", tmp_path]):
        assert [number for number, _ in Documents(paths, split)] == numbers


@pytest.mark.parametrize(
    "content", ['{"text": "a"}\n{"body": "b"}', '{"text": "a"}\n{"text": 3}', '[\n{"body": "a"}\n]']
)
def test_json_that_is_not_text_objects_is_refused_with_its_line(tmp_path, content):
    (tmp_path / "a.jsonl").write_text(content)
    with pytest.raises(
        UserError, match="a.jsonl, line 2, (is not a whole JSON object|has no text in one .text. field)"
    ):
        list(Documents(tmp_path))


def test_a_file_with_cr_line_ends_is_refused(tmp_path):
    (tmp_path / "old.txt").write_bytes(b"One.\r\rTwo.\r")
    with pytest.raises(UserError, match="CR alone"):
        list(Documents(tmp_path))


def test_a_glob_that_matches_nothing_is_refused(tmp_path):
    with pytest.raises(UserError, match="no file at"):
        Documents(tmp_path / "*.txt")


def test_sentences_in_english_and_chinese():
    sentences = ["Dr. J. Smith paid $3.50, e.g. in the U.S. Army.", '"Why?"', "他说：“好。”", "走吧！", "end"]
    assert [part.strip() for part in cut_sentences(" ".join(sentences[:3]) + "".join(sentences[3:]))] == sentences
