from tfm.data.readers.pairs import languages_of
from tfm.data.readers.sources import demo_documents, demo_pairs
from tfm.data.sentences import is_chinese


def test_the_demo_pairs_go_from_english_to_chinese():
    assert languages_of(demo_pairs()) == ["en", "zh"]
    sources, targets = zip(*demo_pairs(), strict=True)
    assert len(sources) == 56_578
    assert is_chinese("".join(targets[:100]))
    assert not is_chinese("".join(sources[:100]))


def test_the_demo_text_is_a_speech_a_document():
    documents = demo_documents()
    assert len({number for number, _ in documents}) == len(documents.files) > 200
