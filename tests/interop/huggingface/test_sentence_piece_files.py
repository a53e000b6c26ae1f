"""A published model whose only tokenizer is a SentencePiece file."""

import io
import shutil

import pytest
import sentencepiece

import tfm
from tests import published
from tests.published import TEXTS
from tfm.data.tokenizers.kinds import ForEncoders, ForTranslators

FILES = {"t5": "spiece.model", "xlm-roberta": "sentencepiece.bpe.model", "deberta": "spm.model"}
SPECIAL = {
    "t5": {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1},
    "xlm-roberta": {},
    "deberta": {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3}
    | {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"},
}
HARD = [*TEXTS, "ｏａｋ\u00a0①  nai\u0308ve\tend\u200b "]


def with_pieces(name, tmp_path, **options):
    folder, model = published.copy(name, tmp_path), io.BytesIO()
    options |= {"vocab_size": 40, "hard_vocab_limit": False, "minloglevel": 2, **SPECIAL[name]}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(TEXTS * 3), model_writer=model, **options)
    (folder / "tokenizer.json").unlink()
    (folder / FILES[name]).write_bytes(model.getvalue())
    return folder, sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


@pytest.mark.parametrize("name", FILES)
def test_it_gives_sentencepieces_own_pieces_and_exports(name, tmp_path):
    folder, model = with_pieces(name, tmp_path)
    tfm.load(folder).export(tmp_path / "out", format="huggingface")
    for tokenizer in tfm.load(folder).tokenizer, tfm.load(tmp_path / "out").tokenizer:
        assert list(map(tokenizer.pieces, tokenizer.encode_all(HARD))) == [
            model.id_to_piece(ids) for ids in model.encode(HARD)
        ]


def test_one_that_is_cut_short_or_of_another_kind_is_refused(tmp_path):
    folder, _ = with_pieces("t5", tmp_path, model_type="bpe")
    with pytest.raises(tfm.UserError, match="no unigram model"):
        tfm.load(folder)
    (folder / FILES["t5"]).write_bytes((folder / FILES["t5"]).read_bytes()[:-999])
    with pytest.raises(tfm.UserError, match="is cut short"):
        tfm.load(folder)


@pytest.mark.peers
@pytest.mark.parametrize("name", [*FILES, "camembert"])
def test_it_gives_transformers_ids(name, tmp_path):
    import transformers

    folder, _ = with_pieces(name.replace("camembert", "xlm-roberta"), tmp_path)
    if name == "camembert":
        published.edit(folder / "config.json", model_type=name)
        (folder / "tokenizer_config.json").unlink()
    texts = [*HARD, "oak <mask> [MASK] elm"]
    tokenizer, theirs = tfm.load(folder).tokenizer, transformers.AutoTokenizer.from_pretrained(folder)
    if name != "t5":
        texts[-1] = f"oak {theirs.mask_token} elm"
        assert tokenizer.add_special_tokens(*tokenizer.encode_all(HARD[:2])).ids == theirs(*HARD[:2])["input_ids"]
    assert tokenizer.encode_all(texts) == theirs(texts, add_special_tokens=False)["input_ids"]


@pytest.mark.peers
@pytest.mark.parametrize(
    ("name", "hub_name"), [("t5", "google-t5/t5-small"), ("xlm-roberta", "FacebookAI/xlm-roberta-base")]
)
def test_a_published_file_gives_the_ids_of_its_tokenizer_json(name, hub_name, tmp_path):
    from huggingface_hub import hf_hub_download

    shutil.copy(hf_hub_download(hub_name, FILES[name]), tmp_path)
    ours = (ForTranslators if name == "t5" else ForEncoders).load(tmp_path)
    texts = [*HARD, "a <extra_id_3> b <mask> c"]
    assert ours.encode_all(texts) == tfm.load(hub_name).tokenizer.encode_all(texts)
