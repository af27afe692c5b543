"""Damage and unsupported variants are refused, by the file, the tensor and the cause."""

import json

import numpy as np
import pytest

import checkpoint_files as cf
import microtile as mt
import oracle
from checkpoint_files import DOWN

INDEX = "model.safetensors.index.json"


def assert_refused(path, *words):
    with pytest.raises(mt.CheckpointError) as caught:
        checkpoint = mt.load(path)
        dict(checkpoint), checkpoint.input_scales
    for word in words:
        assert str(word) in str(caught.value)


def file_of(folder, name):
    return folder / cf.read_json(folder / INDEX)["weight_map"][name]


def test_a_truncated_shard(rng, tmp_path):
    files = cf.modelopt(rng, "nvfp4")
    last = list(files.stored)[-1]
    path = file_of(files.write(tmp_path, shards=3), last)
    first = min(name for name in files.stored if file_of(tmp_path, name) == path)
    content = path.read_bytes()
    for size, tensor in (len(content) - 1, last), (100, first), (3, first), (0, first):
        path.write_bytes(content[:size])
        assert_refused(tmp_path, path, "truncated", tensor)
    path.write_bytes(content + b"more")
    assert_refused(tmp_path, path, "not a safetensors file", first)
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    assert_refused(tmp_path, path, "git lfs pull")
    path.unlink()
    assert_refused(tmp_path, path, "is missing", first)
    (tmp_path / INDEX).unlink()
    assert_refused(tmp_path, path, "is missing")


def test_a_gguf_file_that_ends_anywhere(rng, tmp_path):
    path = cf.write_gguf(
        tmp_path / "a.gguf", {"up.weight": cf.ggml_records(cf.scaled(rng, (2, 32), "mxfp4"))}
    )
    content = path.read_bytes()
    for size in range(len(content)):
        path.write_bytes(content[:size])
        assert_refused(path, path, *(["truncated", "up.weight"] if size >= len(content) - 34 else []))


def test_other_damage_in_gguf(rng, tmp_path):
    q, path = cf.scaled(rng, (2, 64), "nvfp4"), tmp_path / "a.gguf"
    assert_refused(cf.write_gguf(path, {"w": cf.ggml_records(q)}, split_count=2), path, "one of 2 files")
    assert_refused(cf.write_gguf(path, {"w": (40, (4, 32), bytes(72))}), path, "'w'", "block size")
    assert_refused(cf.write_gguf(path, {"w": (999, (4, 32), bytes(72))}), path, "'w'", "999")
    q.scales[1, 2] = 0x7F
    assert_refused(cf.write_gguf(path, {"w": cf.ggml_records(q)}), path, "'w'", "NaN scale at [1, 2]")
    path.rename(tmp_path / "a-00001-of-00002.gguf")
    assert_refused(tmp_path, "a-00002-of-00002.gguf is missing")


def parts_of_a_weight(files):
    name = next(name for name, tensor in files.expected.items() if isinstance(tensor, oracle.Scaled))
    stem = name.removesuffix(".weight")
    return [key for key in files.stored if key.startswith(stem) and "input" not in key and "bias" not in key]


@pytest.mark.parametrize(("maker", "format"), cf.CONVENTIONS)
def test_any_part_is_missing(rng, tmp_path, maker, format):
    files = maker(rng, format)
    parts = parts_of_a_weight(files)
    assert len(parts) >= 2
    for name in parts:
        array = files.stored.pop(name)
        assert_refused(files.write(tmp_path), tmp_path / "model.safetensors", repr(name), "missing")
        files.stored[name] = array


@pytest.mark.parametrize(("maker", "format"), cf.CONVENTIONS)
def test_scales_are_nan_or_misshapen(rng, tmp_path, maker, format):
    files = maker(rng, format)
    name = parts_of_a_weight(files)[1]
    scales = files.stored[name] = files.stored[name].copy()
    scales.view(np.uint8).flat[1] = 0x7F if format == "nvfp4" else 0xFF
    assert_refused(files.write(tmp_path, shards=2), file_of(tmp_path, name), name, "NaN scale at [", "0, 1]")
    if format == "nvfp4":
        scales.view(np.uint8).flat[1] = 0xB8
        assert_refused(files.write(tmp_path, shards=2), name, "negative scale")
    files.stored[name] = scales[1:]
    assert_refused(files.write(tmp_path, shards=2), name, "has shape")
    files.stored[name] = scales.astype(np.float32)
    assert_refused(files.write(tmp_path, shards=2), file_of(tmp_path, name), name, "dtype F32")


@pytest.mark.parametrize("value", [np.nan, np.inf, 0, -1, [1, 2]])
@pytest.mark.parametrize(
    ("maker", "part"),
    [
        (cf.modelopt, "weight_scale_2"),
        (cf.modelopt, "input_scale"),
        (cf.compressed_tensors, "weight_global_scale"),
    ],
)
def test_a_bad_tensor_factor(rng, tmp_path, maker, part, value):
    files = maker(rng, "nvfp4")
    files.stored[f"{DOWN}.{part}"] = np.array(value, np.float32)
    assert_refused(files.write(tmp_path), "model.safetensors", f"{DOWN}.{part}", "factor")


@pytest.mark.parametrize(("maker", "format"), cf.CONVENTIONS[:-1])
def test_a_shape_disagrees_with_the_models_config(rng, tmp_path, maker, format):
    files = maker(rng, format)
    files.config["intermediate_size"] = 128
    assert_refused(files.write(tmp_path), "model.safetensors", "mlp.", "config.json", "intermediate_size")


def group(files):
    return files.settings["config_groups"]["group_0"]


def with_tensor(name):
    return lambda files: files.stored.update({name: np.ones(64, np.float32)})


def with_settings(**settings):
    def change(files):
        files.settings.update(settings)
        files.other_json.clear()

    return change


def with_metadata(old, new):
    return lambda files: files.metadata.update(
        {f"{DOWN}.weight": files.metadata[f"{DOWN}.weight"].replace(old, new)}
    )


ROTATION = {"config_groups": {"R4": {"apply": [{"location": "weight_input"}, {"location": "input"}]}}}
REFUSED = [
    (cf.modelopt, with_settings(quant_algo="NVFP4_AWQ"), ["config.json", "NVFP4_AWQ", "pre-scales"]),
    (cf.modelopt, with_settings(quant_algo="NVFP4_SVD"), ["config.json", "NVFP4_SVD", "low-rank"]),
    (cf.modelopt, with_settings(quant_algo="W4A16_AWQ"), ["config.json", "W4A16_AWQ"]),
    (cf.modelopt, with_tensor(f"{DOWN}.pre_quant_scale"), [f"{DOWN}.pre_quant_scale", "AWQ"]),
    (cf.modelopt, with_tensor(f"{DOWN}.svdquant_lora_a"), [f"{DOWN}.svdquant_lora_a", "low-rank"]),
    (cf.modelopt, with_settings(quant_algo="mxfp4"), ["model.safetensors", f"{DOWN}.weight_scale", "mxfp4"]),
    (cf.modelopt, with_settings(group_size=32), ["model.safetensors", f"{DOWN}.weight", "group_size is 32"]),
    (cf.modelopt, with_settings(quant_algo="MIXED_PRECISION"), [f"{DOWN}.weight", "quantized_layers"]),
    (cf.modelopt, with_settings(quant_algo=4), ["config.json", "quantization_config.quant_algo", "a string"]),
    (cf.modelopt, with_settings(quant_method="gptq"), ["config.json", "'gptq'"]),
    (cf.modelopt, lambda files: files.settings.update(quant_algo="MXFP8"), ["hf_quant_config", "disagrees"]),
    (cf.compressed_tensors, with_settings(transform_config=ROTATION), ["R4", "rotates activations"]),
    (cf.compressed_tensors, with_settings(sparsity_config={"format": "sparse-24-bitmask"}), ["sparse-24"]),
    (cf.compressed_tensors, with_settings(quantization_status="frozen"), ["frozen", "unpacked"]),
    (cf.compressed_tensors, with_settings(config_groups=[]), ["config_groups must be an object"]),
    (
        cf.compressed_tensors,
        with_settings(config_groups={}),
        [f"{DOWN}.weight_packed", "describes no weights"],
    ),
    (cf.compressed_tensors, with_settings(quant_method=None), ["quant_method is missing"]),
    (cf.compressed_tensors, with_tensor(f"{DOWN}.weight_g_idx"), [f"{DOWN}.weight_g_idx", "GPTQ"]),
    (cf.compressed_tensors, with_tensor(f"{DOWN}.weight"), [f"{DOWN}.weight_packed", "two versions"]),
    (
        cf.compressed_tensors,
        lambda files: group(files).update(format="pack-quantized"),
        [DOWN, "not supported"],
    ),
    (cf.compressed_tensors, lambda files: group(files).update(targets=["re:("]), ["targets", "bad pattern"]),
    (cf.compressed_tensors, lambda files: group(files)["weights"].update(group_size=32), [DOWN, "mxfp4"]),
    (
        cf.compressed_tensors,
        lambda files: group(files)["weights"].update(symmetric=False),
        [DOWN, "zero points"],
    ),
    (cf.compressed_tensors, lambda files: setattr(files, "config", None), [DOWN, "config.json is missing"]),
    (cf.mlx, with_settings(**{DOWN: {"bits": 8, "group_size": 64}}), [DOWN, "affine"]),
    (cf.mlx, with_settings(group_size=32), [f"{DOWN}.weight", "group_size is 16", "has 32"]),
    (cf.mlx, lambda files: setattr(files, "config", cf.LLAMA), [DOWN, "has no quantization_config"]),
    (cf.torchao, with_metadata("NVFP4Tensor", "Int4Tensor"), [DOWN, "Int4Tensor"]),
    (cf.torchao, with_metadata("16", "32"), [DOWN, "block_size is 32"]),
    (cf.torchao, with_metadata("{", "["), ["model.safetensors", DOWN, "not valid JSON"]),
    (cf.torchao, lambda files: files.metadata.pop(f"{DOWN}.weight"), [f"{DOWN}._weight_qdata", "torchao"]),
]


@pytest.mark.parametrize(("maker", "change", "words"), REFUSED, ids=[row[2][-1] for row in REFUSED])
def test_refused_by_name(rng, tmp_path, maker, change, words):
    files = maker(rng, "nvfp4")
    change(files)
    assert_refused(files.write(tmp_path), *words)


@pytest.mark.parametrize("file", ["config.json", "hf_quant_config.json", INDEX])
def test_unreadable_json(rng, tmp_path, file):
    path = cf.modelopt(rng, "nvfp4").write(tmp_path, shards=2) / file
    for content, cause in {
        b"": "at the end of the text",
        b"// mine\n{}": "at '// mine",
        b'{\n"a": 1\n"b": 2}': "line 3 column 1",
        b'{"a": "caf\xe9"}': "byte 0xe9",
        b"[1]": "must hold a JSON object",
        b"[" * 100_000: "not valid JSON",
    }.items():
        path.write_bytes(content)
        assert_refused(tmp_path, path, cause)
    path.unlink()
    path.symlink_to("nowhere")
    assert_refused(tmp_path, path, "No such file")


def test_an_index_is_held_to_its_folder_and_its_word(rng, tmp_path):
    files = cf.dense(rng)
    outside, folder = files.write(tmp_path / "outside"), files.write(tmp_path / "model", shards=2)
    index, name = cf.read_json(folder / INDEX), f"{DOWN}.weight"
    for shard, cause in {
        "../outside/model.safetensors": "outside the checkpoint's folder",
        "a/../../outside/model.safetensors": "outside the checkpoint's folder",
        str(outside / "model.safetensors"): "outside the checkpoint's folder",
        "model-00002-of-00002.safetensors": f"is missing, though {INDEX} lists it",
        "a\0b": "is missing",
        "": "is missing",
        7: "must be a string",
    }.items():
        index["weight_map"][name] = shard
        (folder / INDEX).write_text(json.dumps(index))
        assert_refused(folder, name, cause)


def test_a_tensor_in_two_files(rng, tmp_path):
    for name in "ab":
        cf.write_safetensors(tmp_path / f"{name}.safetensors", {"w": cf.weights(rng, 4)})
    assert_refused(tmp_path, "b.safetensors", "'w' is also in a.safetensors")


def test_a_file_changes_after_it_was_opened(rng, tmp_path):
    checkpoint = mt.load(cf.dense(rng).write(tmp_path))
    cf.write_safetensors(tmp_path / "model.safetensors", {})
    with pytest.raises(mt.CheckpointError, match="has changed since it was opened"):
        checkpoint[cf.EMBEDDING]
