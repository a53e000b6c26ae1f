"""Writes the folders beside this file: all, or those that are named. It needs the peers extra."""

import io
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import sentencepiece
import tokenizers
import torch
import transformers
from safetensors.torch import load_file

from tests.published import FOLDER, TEXTS, texts_for
from tests.toy import TOPICS, toy_pairs

LINES = [*TOPICS, *(source for source, _ in toy_pairs(30)), "Café naïve 猫狗 and the, translate:"] * 3
TARGETS = [target for _, target in toy_pairs(30)]
BERT = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 12}
ROBERTA = BERT | {"max_position_embeddings": 66, "type_vocab_size": 1, "layer_norm_eps": 1e-5}
SIZES_OF_A_STACK = [("ffn_dim", 12), ("attention_heads", 2), ("layers", 2)]
T5 = {"d_model": 8, "d_kv": 6, "num_heads": 2, "d_ff": 12, "num_layers": 3, "num_decoder_layers": 2, "n_positions": 64}
T5 |= {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 20, "decoder_start_token_id": 0}


def unigrams(lines):
    model = io.BytesIO()
    options = {"vocab_size": 60, "hard_vocab_limit": False, "normalization_rule_name": "identity", "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(lines), model_writer=model, **options)
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return model.getvalue(), [(pieces.id_to_piece(id), pieces.get_score(id)) for id in range(3, len(pieces))]


def byte_pairs(special):
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator(LINES, 330, special_tokens=special, show_progress=False)
    return trained


def randomised(model):
    """No weight is 0 or 1, so that a misplaced bias or scale shows."""
    torch.manual_seed(0)
    for name, x in [*model.named_parameters(), *model.named_buffers()]:
        if x.requires_grad or name == "final_logits_bias":
            x.data = 0.4 * torch.randn(x.shape) + (bool(re.search("(?i)norm|ln_", name)) and name.endswith("weight"))
    return model.eval()


def word_pieces(kind):
    words = sorted({word for line in LINES for word in line.replace(".", "").lower().split() if word.isalpha()})
    return kind({piece: id for id, piece in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])})


def bert():
    tokenizer = word_pieces(transformers.BertTokenizer)
    config = transformers.BertConfig(vocab_size=len(tokenizer), max_position_embeddings=64, **BERT)
    return tokenizer, transformers.BertForMaskedLM(config)


def distilbert():
    tokenizer, sizes = word_pieces(transformers.DistilBertTokenizer), {"dim": 8, "hidden_dim": 12}
    config = transformers.DistilBertConfig(
        vocab_size=len(tokenizer), max_position_embeddings=64, n_layers=2, n_heads=2, **sizes
    )
    return tokenizer, transformers.DistilBertForMaskedLM(config)


def roformer():
    """With BERT's tokenizer, since its own needs a segmenter."""
    tokenizer = word_pieces(transformers.BertTokenizer)
    config = transformers.RoFormerConfig(vocab_size=len(tokenizer), max_position_embeddings=64, **BERT)
    return tokenizer, transformers.RoFormerForMaskedLM(config)


def gpt2():
    saved = json.loads(byte_pairs(["<|endoftext|>"]).to_str())["model"]
    tokenizer = transformers.GPT2Tokenizer(saved["vocab"], list(map(tuple, saved["merges"])), pad_token="<|endoftext|>")
    sizes = {"n_embd": 8, "n_layer": 2, "n_head": 2, "n_positions": 64, "bos_token_id": 0, "eos_token_id": 0}
    return tokenizer, transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=len(tokenizer), **sizes))


def roberta():
    saved = json.loads(byte_pairs(["<s>", "<pad>", "</s>", "<unk>", "<mask>"]).to_str())["model"]
    mask = tokenizers.AddedToken("<mask>", lstrip=True, special=True)
    tokenizer = transformers.RobertaTokenizer(saved["vocab"], list(map(tuple, saved["merges"])), mask_token=mask)
    return tokenizer, transformers.RobertaForMaskedLM(transformers.RobertaConfig(vocab_size=len(tokenizer), **ROBERTA))


def xlm_roberta():
    special = [(name, 0.0) for name in ("<s>", "<pad>", "</s>", "<unk>")]
    tokenizer = transformers.XLMRobertaTokenizer([*special, *unigrams(LINES)[1], ("<mask>", 0.0)])
    config = transformers.XLMRobertaConfig(vocab_size=len(tokenizer), **ROBERTA)
    return tokenizer, transformers.XLMRobertaForMaskedLM(config)


def modernbert():
    roles = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}
    trained = tokenizers.Tokenizer.from_str(byte_pairs(list(roles.values())).to_str())
    trained.add_tokens(["   ", "  "])
    trained.post_processor = tokenizers.processors.TemplateProcessing(
        single="[CLS] $A [SEP]", pair="[CLS] $A [SEP] $B [SEP]", special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
    )
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=trained, **roles)
    ids = {"pad_token_id": 0, "cls_token_id": 2, "bos_token_id": 2, "sep_token_id": 3, "eos_token_id": 3}
    options = {
        "num_hidden_layers": 4,
        "local_attention": 6,
        "max_position_embeddings": 64,
        "classifier_pooling": "mean",
    }
    config = transformers.ModernBertConfig(vocab_size=len(tokenizer) + 3, **BERT | options | ids)
    return tokenizer, transformers.ModernBertForMaskedLM(config)


def mpnet():
    words = list(word_pieces(transformers.BertTokenizer).get_vocab())
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *sorted(words), "<mask>"]
    tokenizer = transformers.MPNetTokenizer({piece: id for id, piece in enumerate(pieces)})
    config = transformers.MPNetConfig(vocab_size=len(tokenizer), max_position_embeddings=66, **BERT)
    return tokenizer, transformers.MPNetForMaskedLM(config)


def deberta():
    special = [(name, 0.0) for name in ("[PAD]", "[CLS]", "[SEP]", "[UNK]")]
    tokenizer = transformers.DebertaV2Tokenizer([*special, *unigrams(LINES)[1]])
    options = {"relative_attention": True, "share_att_key": True, "position_biased_input": False}
    options |= {"norm_rel_ebd": "layer_norm", "pos_att_type": "p2c|c2p", "position_buckets": 8}
    sizes = {"vocab_size": len(tokenizer) + 3, "max_position_embeddings": 64, "max_relative_positions": 20}
    return tokenizer, transformers.DebertaV2ForMaskedLM(transformers.DebertaV2Config(**BERT | options | sizes))


def electra():
    tokenizer = word_pieces(transformers.BertTokenizer)
    config = transformers.ElectraConfig(vocab_size=len(tokenizer), max_position_embeddings=64, embedding_size=5, **BERT)
    return tokenizer, transformers.ElectraForMaskedLM(config)


def t5(**options):
    special = [(name, 0.0) for name in ("<pad>", "</s>", "<unk>")]
    tokenizer = transformers.T5Tokenizer([*special, *unigrams(LINES + TARGETS)[1]], extra_ids=0)
    config = transformers.T5Config(vocab_size=len(tokenizer) + 3, **T5 | options)
    return tokenizer, transformers.T5ForConditionalGeneration(config)


def flan_t5():
    tokenizer, model = t5(feed_forward_proj="gated-gelu", tie_word_embeddings=False)
    model.lm_head.weight = torch.nn.Parameter(model.shared.weight.detach().clone())
    return tokenizer, model


def marian():
    folder, pieces = Path(tempfile.mkdtemp()), ["</s>", "<unk>", ">>zho<<"]
    for name, lines in ("source.spm", LINES), ("target.spm", TARGETS):
        model, found = unigrams(lines)
        (folder / name).write_bytes(model)
        pieces += [piece for piece, _ in found if piece not in pieces]
    (folder / "vocab.json").write_text(json.dumps({piece: id for id, piece in enumerate([*pieces, "<pad>"])}))
    tokenizer = transformers.MarianTokenizer(
        *(str(folder / name) for name in ("source.spm", "target.spm", "vocab.json"))
    )
    sizes = {
        f"{stack}_{name}": x
        for stack in ("encoder", "decoder")
        for name, x in [("ffn_dim", 12), ("attention_heads", 2)]
    }
    ids = {"vocab_size": len(pieces) + 1, "pad_token_id": len(pieces), "decoder_start_token_id": len(pieces)}
    options = {"d_model": 8, "encoder_layers": 1, "decoder_layers": 2, "max_position_embeddings": 64}
    config = transformers.MarianConfig(activation_function="swish", scale_embedding=True, **sizes | ids | options)
    return tokenizer, transformers.MarianMTModel(config)


def many_languages(tokenizer, size):
    sizes = {f"{stack}_{name}": x for stack in ("encoder", "decoder") for name, x in SIZES_OF_A_STACK}
    config = transformers.M2M100Config(vocab_size=size, d_model=8, max_position_embeddings=64, **sizes)
    return tokenizer, transformers.M2M100ForConditionalGeneration(config)


def nllb():
    trained = tokenizers.SentencePieceBPETokenizer()
    trained.train_from_iterator(LINES + TARGETS, 120, special_tokens=["<s>", "<pad>", "</s>", "<unk>"])
    saved, codes = json.loads(trained.to_str())["model"], ["deu_Latn", "eng_Latn", "zho_Hans"]
    languages = {"extra_special_tokens": codes, "src_lang": "eng_Latn", "tgt_lang": "zho_Hans"}
    tokenizer = transformers.NllbTokenizer(saved["vocab"], list(map(tuple, saved["merges"])), **languages)
    return many_languages(tokenizer, len(tokenizer))


def m2m100():
    folder, (model, found) = Path(tempfile.mkdtemp()), unigrams(LINES + TARGETS)
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *(piece for piece, _ in reversed(found))]
    (folder / "model").write_bytes(model)
    (folder / "vocab.json").write_text(json.dumps({piece: id for id, piece in enumerate(pieces)}))
    tokenizer = transformers.M2M100Tokenizer(str(folder / "vocab.json"), str(folder / "model"), "en", "zh")
    return many_languages(tokenizer, len(pieces) + 100 + 8)  # the languages, and spare rows


def pytorch():
    """The BERT's weights as `torch.save` writes them: tied, transposed, as views of one storage, and rounded."""
    folder, model = FOLDER / "pytorch", transformers.BertForMaskedLM.from_pretrained(FOLDER / "bert")
    folder.mkdir()
    state = model.state_dict()
    names = [name for name in state if "layer.1" in name]
    flat = torch.cat([state[name].flatten() for name in names]).split([state[name].numel() for name in names])
    state.update({name: part.view(state[name].shape) for name, part in zip(names, flat, strict=True)})
    state.update({name: x.T.contiguous().T for name, x in state.items() if "layer.0" in name and x.ndim == 2})
    state["bert.embeddings.position_ids"] = torch.arange(64).expand(1, -1)
    state["cls.predictions.transform.dense.bias"] = model.cls.predictions.transform.dense.bias  # a Parameter
    torch.save(state, folder / "zip.bin")
    torch.save(state, folder / "stream.bin", _use_new_zipfile_serialization=False)
    torch.save({name: x.half() for name, x in state.items()}, folder / "float16.bin", pickle_protocol=4)
    torch.save(load_file(FOLDER / "sentences/2_Dense/model.safetensors"), folder / "dense.bin")
    rounded = {name: x.bfloat16() for name, x in state.items()}
    for number in 1, 2:
        shard = {name: x for name, x in rounded.items() if ("encoder" in name) == (number == 1)}
        torch.save(
            shard, folder / f"pytorch_model-0000{number}-of-00002.bin", _use_new_zipfile_serialization=number == 1
        )


def write(name, tokenizer, model):
    tokenizer.save_pretrained(FOLDER / name)
    randomised(model).save_pretrained(FOLDER / name)
    inputs = dict(
        transformers.AutoTokenizer.from_pretrained(FOLDER / name)(texts_for(name), padding=True, return_tensors="pt")
    )
    if model.config.is_encoder_decoder:
        labels = tokenizer(text_target=[TARGETS[0], TEXTS[1], TARGETS[1]], padding=True, return_tensors="pt")
        inputs["labels"] = labels["input_ids"]
    with torch.no_grad():
        outputs = {"logits": model(**inputs).logits[..., :16]}
    np.savez_compressed(FOLDER / f"{name}.npz", **{key: x.numpy() for key, x in (inputs | outputs).items()})


def sentences():
    """With CLS pooling, two Dense layers, an added token, a prompt and a length below that of its positions."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    tokenizer = word_pieces(transformers.BertTokenizer)
    tokenizer.add_tokens(["🦜", "wasp fly"])
    config = transformers.BertConfig(vocab_size=len(tokenizer), max_position_embeddings=64, **BERT)
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        transformers.BertModel(config).save_pretrained(folder)
        encoder = modules.Transformer(folder, max_seq_length=24)
    dense = [modules.Dense(8, 6), modules.Dense(6, 5, bias=False, activation_function=torch.nn.Identity())]
    prompts = {"prompts": {"query": "red "}, "default_prompt_name": "query"}
    model = randomised(SentenceTransformer(modules=[encoder, modules.Pooling(8, "cls"), *dense], **prompts))
    model.save(str(FOLDER / "sentences"), create_model_card=False)
    np.savez_compressed(FOLDER / "sentences.npz", vectors=model.encode(TEXTS))


if __name__ == "__main__":
    encoders = bert, distilbert, roformer, roberta, xlm_roberta, modernbert, mpnet, deberta, electra
    for make in *encoders, gpt2, t5, flan_t5, marian, nllb, m2m100, sentences, pytorch:
        name = make.__name__.replace("_", "-")
        if name in (sys.argv[1:] or [name]):
            shutil.rmtree(FOLDER / name, ignore_errors=True)
            if made := make():
                write(name, *made)
