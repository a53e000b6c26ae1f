"""Files of `torch.save`, which are read as data."""

import io
import json
import os
import pickle
import shutil
import zipfile

import jax
import jax.numpy as jnp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfm
from tests import published
from tests.published import FOLDER, TEXTS
from tests.toy import assert_close, assert_same
from tfm.interop.huggingface import pytorch

SAVED = FOLDER / "pytorch"
FORMATS = {name: (SAVED / f"{name}.bin").read_bytes() for name in ("zip", "stream")}


@pytest.fixture
def folder(tmp_path):
    (published.copy("bert", tmp_path) / "model.safetensors").unlink()
    return tmp_path / "bert"


def rounded(dtype):
    return jax.tree.map(lambda x: x.astype(dtype).astype(jnp.float32), tfm.load(FOLDER / "bert").params)


def with_pickle(change, compression=zipfile.ZIP_STORED):
    content, whole = io.BytesIO(), zipfile.ZipFile(SAVED / "zip.bin")
    with zipfile.ZipFile(content, "w", compression) as written:
        for name in whole.namelist():
            written.writestr(name, change(whole.read(name)) if name.endswith("data.pkl") else whole.read(name))
    return content.getvalue()


@pytest.mark.parametrize(("name", "dtype"), [("zip", jnp.float32), ("stream", jnp.float32), ("float16", jnp.float16)])
def test_each_format_gives_the_same_weights(folder, name, dtype):
    shutil.copy(SAVED / f"{name}.bin", folder / "pytorch_model.bin")
    assert_same(tfm.load(folder).params, rounded(dtype))


def test_shards_are_read_and_safetensors_come_first(folder):
    shards = [shutil.copy(file, folder) for file in sorted(SAVED.glob("pytorch_model-*"))]
    index = {"weight_map": {str(number): os.path.basename(shard) for number, shard in enumerate(shards)}}
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    assert_same(tfm.load(folder).params, rounded(jnp.bfloat16))
    os.remove(shards[1])
    with pytest.raises(tfm.UserError, match="00002-of-00002.bin is missing"):
        tfm.load(folder)
    shutil.copy(FOLDER / "bert/model.safetensors", folder)
    assert_same(tfm.load(folder).params, rounded(jnp.float32))


def test_a_dense_layer_may_be_such_a_file(tmp_path):
    folder = published.copy("sentences", tmp_path)
    (folder / "2_Dense/model.safetensors").unlink()
    shutil.copy(SAVED / "dense.bin", folder / "2_Dense/pytorch_model.bin")
    assert_close(tfm.load(folder).embed(TEXTS), published.expected("sentences")["vectors"])


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("zipped", [False, True])
def test_a_file_that_names_a_function_is_refused_and_it_is_not_called(folder, protocol, zipped):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(folder / "made"),)

    content = pickle.dumps({"weight": Maker()}, protocol)
    (folder / "pytorch_model.bin").write_bytes(with_pickle(lambda _: content) if zipped else content)
    with pytest.raises(tfm.UserError, match=r"holds '\w+\.mkdir', and tfm reads only tensors"):
        tfm.load(folder)
    assert not (folder / "made").exists()
    pickle.loads(content)
    assert (folder / "made").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FORMATS["stream"][:-1], "reaches past what the file holds"),
        (with_pickle(lambda saved: saved.replace(b"QK\x00", b"QK\x01", 1)), "reaches past what the file holds"),
        (with_pickle(lambda saved: saved.replace(b"QK\x00", b"QJ\xff\xff\xff\xff", 1)), "no file could hold"),
        (with_pickle(bytes, zipfile.ZIP_DEFLATED), "is compressed"),
        (with_pickle(lambda _: b"\x80\x02})" + b"\x85" * 10**5 + b"Ns."), "a key is neither"),
        (b"version https://git-lfs.example/spec/v1\n", "neither of PyTorch's formats"),
    ],
    ids=["short", "offset", "negative", "compressed", "nested", "pointer"],
)
def test_what_a_file_cannot_hold_is_refused(folder, content, message):
    (folder / "pytorch_model.bin").write_bytes(content)
    with pytest.raises(tfm.UserError, match=message):
        tfm.load(folder)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(list(FORMATS)), st.randoms(use_true_random=False), st.integers(1, 4), st.booleans())
def test_a_damaged_file_loads_or_is_refused_in_one_line(tmp_path_factory, name, chance, count, is_cut):
    content, file = bytearray(FORMATS[name]), tmp_path_factory.getbasetemp() / "damaged.bin"
    for _ in range(count):
        content[chance.randrange(len(content))] = chance.randrange(256)
    file.write_bytes(content[: chance.randrange(len(content))] if is_cut and count == 1 else content)
    refusal, size = "", 0
    try:
        size = sum(read().nbytes for read in pytorch.readers(file).values())
    except tfm.UserError as error:
        refusal = str(error)
    assert refusal.isprintable()
    assert size <= pytorch.MOST_SHARING * len(content)
