"""What torch.save writes of a state_dict is read, and all else is refused by name."""

import struct
import zipfile
from collections import OrderedDict

import pytest
import torch
from checkpoint_probe import error_of, facts_of, probe, tensors_of, write_json
from mamba_folders import EMBEDDING, HEAD, as_loaded, state_dict, write_config
from safetensors.torch import save_file
from test_model_weights import loaded, save_model, stored

NORM = "backbone.norm_f.weight"


@pytest.fixture
def file(tmp_path):
    write_config(tmp_path)
    torch.save(state_dict(), tmp_path / "pytorch_model.bin")
    return tmp_path / "pytorch_model.bin"


def refusal(file):
    error = error_of(probe("weights", file.parent))
    assert str(file) in error
    return error


def repack(file, changes, **options):
    """Entries are named without their folder. One that is changed to None is left out."""
    with zipfile.ZipFile(file) as archive:
        entries = {name.split("/", 1)[1]: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(file, "w", **options) as archive:
        archive.comment = b"PK\5\6 is how the last record begins"
        for name, contents in (entries | changes).items():
            if contents is not None:
                archive.writestr(f"other/{name}", contents)


@pytest.mark.parametrize(
    ("dtype", "protocol"), [(torch.bfloat16, 2), (torch.float16, 4), (torch.float32, 5)]
)
def test_every_byte_is_read(file, dtype, protocol):
    tensors = state_dict(dtype=dtype)
    torch.save(tensors, file, pickle_protocol=protocol)
    assert tensors_of(file.parent, "weights") == as_loaded(tensors)


def test_parameters_and_views_of_one_storage(file):
    tensors = state_dict(dtype=torch.float32)
    sizes = [tensor.numel() for tensor in tensors.values()]
    whole = torch.cat([torch.zeros(62_000), *(tensor.flatten() for tensor in tensors.values())])
    views = {
        name: torch.nn.Parameter(part.view(tensors[name].shape))
        for name, part in zip(tensors, whole[62_000:].split(sizes), strict=True)
    }
    torch.save(views, file)
    assert tensors_of(file.parent, "weights") == as_loaded(tensors)


def test_sizes_and_offsets_in_zip64_fields(file, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    repack(file, {"byteorder": None})
    assert b"\xff" * 8 in file.read_bytes().split(b"PK\1\2")[1]
    assert tensors_of(file.parent, "weights") == as_loaded(state_dict())


def test_safetensors_win_and_have_the_same_fingerprint(file):
    facts = facts_of(file.parent)
    tensors = state_dict()
    del tensors[HEAD]
    save_file(tensors, file.parent / "model.safetensors")
    file.write_bytes(b"not read")
    assert facts_of(file.parent) == facts


def test_shards_of_a_transformer_with_their_metadata(tmp_path):
    model = save_model(tmp_path, "qwen2", torch.bfloat16, tie_word_embeddings=True)
    (tmp_path / "model.safetensors").unlink()
    first = model.state_dict()
    assert first._metadata
    second = OrderedDict(first.popitem() for _ in range(9))
    shards = {"a.bin": first, "b.bin": second}
    for name, shard in shards.items():
        torch.save(shard, tmp_path / name)
    files = {tensor: name for name, shard in shards.items() for tensor in shard}
    write_json(tmp_path / "pytorch_model.bin.index.json", {"weight_map": files})
    assert loaded(tmp_path) == stored(model)


class Touches:
    """Unpickling this would create a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("protocol", [2, 4])
def test_another_function_is_named_and_not_run(file, protocol):
    marker = file.parent / "marker"
    torch.save(state_dict() | {"extra": Touches(marker)}, file, pickle_protocol=protocol)
    assert "io.open; only a state_dict" in refusal(file)
    assert not marker.exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t | {EMBEDDING: torch.ones(12, 16).T}, f"{EMBEDDING}: it is not contiguous"),
        (lambda t: t | {NORM: torch.ones(1).expand(12)}, f"{NORM}: it is not contiguous"),
        (lambda t: t | {NORM: torch.ones(12, dtype=torch.int64)}, "names torch.LongStorage"),
        (lambda t: t | {NORM: torch.ones(12)._neg_view()}, "a tensor must be"),
        (lambda t: t | {NORM: torch.ones(())}, f"{NORM} has shape [], but"),
        (lambda t: t | {NORM: torch.ones(0, 3)}, f"{NORM} has shape [0, 3], but"),
        (lambda t: t | {NORM: torch.ones([1] * 9)}, "at most 8 sizes"),
        (lambda t: t | {"two\nlines": t[NORM]}, "printable ASCII"),
        (lambda t: {"model": t, "step": 3}, "entry 'model' is not a tensor"),
        (lambda t: t[NORM], "it is not a state_dict"),
        (lambda t: list(t.values()), "the opcode 0x5d"),
        (lambda t: torch.nn.Linear(1, 1), "names torch.nn.modules.linear.Linear"),
    ],
)
def test_what_is_not_a_plain_state_dict_is_explained(file, change, message):
    torch.save(change(state_dict()), file)
    assert message in refusal(file)


def test_other_containers_are_explained(file):
    repack(file, {}, compression=zipfile.ZIP_DEFLATED)
    assert "is compressed" in refusal(file)
    torch.save(state_dict(), file, _use_new_zipfile_serialization=False)
    assert "PyTorch before 1.6" in refusal(file)
    for contents, message in [
        (b"", "not a zip archive"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ]:
        file.write_bytes(contents)
        assert message in refusal(file)


def test_a_truncated_file_is_refused_at_any_length(file):
    whole = file.read_bytes()
    for length in [*range(2, len(whole), len(whole) // 12), len(whole) - 22, len(whole) - 1]:
        file.write_bytes(whole[:length])
        assert "it is truncated" in refusal(file)
    file.write_bytes(whole[:1000] + whole[1001:])
    assert "zip directory" in refusal(file)


def pickled_view(offset, shape, strides):
    """One tensor in the archive's first storage, which has 192 values."""

    def number(value):
        return b"\x8a\x08" + struct.pack("<q", value)

    def sizes(values):
        return b"(" + b"".join(map(number, values)) + b"t"

    storage = b"(\x8c\x07storagectorch\nBFloat16Storage\n\x8c\x010NK\xc0tQ"
    arguments = storage + number(offset) + sizes(shape) + sizes(strides) + b"NN"
    return b"}\x8c\x01xctorch._utils\n_rebuild_tensor_v2\n(" + arguments + b"tRs."


DAMAGE = {
    "has no data.pkl": {"data.pkl": None},
    "lacks its storage, 0": {"data/0": None},
    "should have 192 values of 2 bytes, and has 382": {"data/0": bytes(382)},
    "not little-endian": {"byteorder": b"big"},
    "2 values from 191 on do not fit": {"data.pkl": pickled_view(191, [2], [1])},
    "0 values from 9223372036854775807": {"data.pkl": pickled_view(2**63 - 1, [0], [1])},
    "a tensor must be": {"data.pkl": pickled_view(-1, [2], [1])},
    "its shape is too large": {"data.pkl": pickled_view(0, [2**40, 2**40], [2**40, 1])},
    "needs one stride": {"data.pkl": pickled_view(0, [2], [])},
    "its pickle: it is truncated": {"data.pkl": b"\x80\x02}X\xff\xff\xff\xffshort."},
    "out of turn": {"data.pkl": b"}r\xff\xff\xff\xff."},
    "the memo has no entry 0": {"data.pkl": b"h\x00."},
    "too few values": {"data.pkl": b"N(\x85."},
    "entry 'me' is not a tensor": {"data.pkl": b"}q\x00\x8c\x02meh\x00s."},
    "it is not a state_dict": {"data.pkl": b"N" + b"\x85" * 500_000 + b"."},
    "more than 4194304 instructions": {"data.pkl": b"\x80\x02" * (2**22 + 1)},
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named(file, message):
    repack(file, DAMAGE[message])
    assert message in refusal(file)
