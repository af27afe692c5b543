import json
import os
import pickle
import subprocess
import sys
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pytest

import checkpoint_files as cf
import microtile as mt
import oracle
from checkpoint_files import DOWN, GATE, UP, K, Q, V, assert_holds, assert_same


def assert_loads(checkpoint, expected):
    assert set(checkpoint) == set(expected)
    for name, tensor in expected.items():
        (assert_holds if isinstance(tensor, oracle.Scaled) else assert_same)(checkpoint[name], tensor)


RECORDED = [
    *(
        f"{tool}_{f}"
        for tool in ("compressed_tensors", "mlx", "modelopt")
        for f in ("mxfp4", "mxfp8", "nvfp4")
    ),
    *("gguf_mxfp4", "gguf_nvfp4", "gpt_oss_hf", "gpt_oss_original", "torchao_mxfp8", "torchao_nvfp4"),
]


@pytest.mark.parametrize("name", RECORDED)
def test_checkpoints_of_the_real_tools(vectors, vectors_folder, name):
    checkpoint = mt.load(vectors_folder / "checkpoints" / name)
    expected = vectors(f"checkpoints/{name}.expected")
    assert {key for key, tensor in checkpoint.items() if isinstance(tensor, mt.ScaledTensor)} == set(expected)
    for key, weight in expected.items():
        actual = mt.dequantize(checkpoint[key], weight.dtype)
        np.testing.assert_array_equal(actual.swapaxes(1, 2) if name == "gpt_oss_hf" else actual, weight)


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize(("maker", "format"), cf.CONVENTIONS)
def test_every_convention(rng, tmp_path, maker, format, shards):
    files = maker(rng, format)
    checkpoint = mt.load(files.write(tmp_path, shards))
    assert_loads(checkpoint, files.expected)
    assert checkpoint.convention == maker.__name__.replace("_", "-")
    assert (checkpoint.path, checkpoint.config) == (tmp_path, files.config or {})


def test_a_loaded_weight_multiplies(rng, tmp_path):
    files = cf.torchao(rng, "nvfp4")
    x = rng.standard_normal((3, 96), np.float32)
    y = mt.gemm(x, mt.load(files.write(tmp_path))[f"{DOWN}.weight"])
    np.testing.assert_allclose(y, oracle.gemm(x, files.expected[f"{DOWN}.weight"]), atol=1e-5)


def test_torchao_without_a_swizzle_or_a_config(rng, tmp_path):
    files = cf.torchao(rng, "mxfp4", swizzled=False)
    files.config = None
    assert_loads(mt.load(files.write(tmp_path)), files.expected)


def test_modelopt_with_only_its_own_file(rng, tmp_path):
    files = cf.modelopt(rng, "nvfp4")
    del files.config["quantization_config"]
    assert_loads(mt.load(files.write(tmp_path)), files.expected)


def test_modelopt_stacks_have_k_first(rng, tmp_path):
    files, name = cf.modelopt(rng, "nvfp4"), f"{cf.LAYER}feed_forward.experts.down_proj"
    q = files.expected[name] = cf.scaled(rng, (2, 24, 64), "nvfp4")
    files.stored[name], files.stored[f"{name}_weight_scale_2"] = q.data.swapaxes(1, 2), q.factor
    files.stored[f"{name}_weight_scale"] = q.scales.view(cf.E4M3).swapaxes(1, 2)
    assert_loads(mt.load(files.write(tmp_path)), files.expected)


@pytest.mark.parametrize(("maker", "factor"), [(cf.modelopt, 2**-10), (cf.compressed_tensors, 1024)])
def test_inverted_tensor_factor(rng, tmp_path, maker, factor):
    files = maker(rng, "nvfp4")
    values = {"weight": 0x77, "weight_packed": 0x77, "weight_scale": 448}
    values |= {"weight_scale_2": factor, "weight_global_scale": factor}
    for part, value in values.items():
        if f"{Q}.{part}" in files.stored:
            files.stored[f"{Q}.{part}"] = np.full_like(files.stored[f"{Q}.{part}"], value)
    checkpoint = mt.load(files.write(tmp_path))
    assert (mt.dequantize(checkpoint[f"{Q}.weight"]) == 2.625).all()
    assert checkpoint.input_scales == {f"{module}.weight": 1 / 512 for module in cf.SHAPES}
    assert checkpoint.input_formats == {f"{module}.weight": "nvfp4" for module in cf.SHAPES}


def mixed(module):
    return {DOWN: "mxfp8_e4m3", GATE: "mxfp4", UP: "mxfp4"}.get(module, "nvfp4")


def test_mixed_compressed_tensors_prefers_names_to_patterns_to_classes(rng, tmp_path):
    groups = [
        cf.config_group("mxfp4", ["Linear"], activations=True),
        cf.config_group("nvfp4", ["Linear"]),
        cf.config_group("mxfp4", [r"re:.*\.mlp\."]),
        cf.config_group("mxfp8_e4m3", [DOWN], activations=True),
    ]
    files = cf.compressed_tensors(rng, mixed, groups)
    checkpoint = mt.load(files.write(tmp_path))
    assert_loads(checkpoint, files.expected)
    assert checkpoint.input_formats == {f"{DOWN}.weight": "mxfp8_e4m3"}


def test_mixed_modelopt_and_mlx(rng, tmp_path):
    files = cf.modelopt(rng, mixed)
    assert_loads(mt.load(files.write(tmp_path / "modelopt")), files.expected)
    files = cf.mlx(rng, mixed)
    files.settings.update(
        {module: cf.mlx_settings(mixed(module)) for module in (DOWN, GATE, UP)}, lm_head=False
    )
    assert_loads(mt.load(files.write(tmp_path / "mlx")), files.expected)


@pytest.mark.parametrize(
    ("scales_shape", "tile", "arguments"),
    [
        ((), (64, 96), None),
        ((64, 1), (1, 96), {"strategy": "channel"}),
        ((2, 3), (48, 40), {"strategy": "block", "block_structure": [48, 40]}),
    ],
)
def test_plain_fp8_in_a_mixed_checkpoint_is_widened(rng, tmp_path, scales_shape, tile, arguments):
    if arguments is None:
        files = cf.modelopt(rng, mixed)
        files.settings["quantized_layers"][DOWN]["quant_algo"] = "FP8"
    else:
        fp8 = {"num_bits": 8, "type": "float"} | arguments
        groups = [cf.config_group(format, ["Linear"]) for format in ("nvfp4", "mxfp4")]
        groups.append({"format": "float-quantized", "targets": ["re:.*down"], "weights": fp8})
        files = cf.compressed_tensors(rng, mixed, groups)
    scales = files.stored[f"{DOWN}.weight_scale"] = np.array(rng.uniform(1, 2, scales_shape), np.float32)
    codes = oracle.ELEMENTS["e4m3"].values[files.expected[f"{DOWN}.weight"].codes]
    files.expected[f"{DOWN}.weight"] = (codes * np.kron(scales, np.ones(tile))[:64, :96]).astype(np.float32)
    assert_loads(mt.load(files.write(tmp_path)), files.expected)


def test_gguf_nibble_order(tmp_path):
    path = cf.write_gguf(tmp_path / "a.gguf", {"w": (39, (1, 32), bytes([127, 0x21]) + bytes(15))})
    assert mt.dequantize(mt.load(path)["w"]).tolist() == [[0.5] + [0] * 15 + [1.0] + [0] * 15]


def test_gguf_split_with_factors_and_other_types(rng, tmp_path):
    experts, down = cf.scaled(rng, (3, 5, 128), "nvfp4"), cf.scaled(rng, (2, 7, 96), "mxfp4")
    experts.factor = np.float32([[0.5], [3], [7]])
    norm, codes = cf.weights(rng, (2, 8)), rng.integers(-128, 128, (2, 32), np.int8)
    q8_0 = b"".join(np.float16(0.25).tobytes() + row.tobytes() for row in codes)
    first = {"up.weight": cf.ggml_records(experts), "norm": cf.ggml_dense(norm), "out": (8, (2, 32), q8_0)}
    second = {"down.weight": cf.ggml_records(down), "up.scale": cf.ggml_dense(experts.factor.ravel())}
    second["up.input_scale"] = cf.ggml_dense(np.float32([1, 4, 2]))
    paths = [cf.write_gguf(tmp_path / f"m-0000{i}-of-00002.gguf", t, 2) for i, t in ((1, first), (2, second))]

    expected = {"up.weight": experts, "down.weight": down, "norm": norm, "out": codes / np.float32(4)}
    for path in tmp_path, *paths:
        checkpoint = mt.load(path)
        assert_loads(checkpoint, expected)
        assert (checkpoint.convention, checkpoint.input_scales) == ("gguf", {"up.weight": 4})
    cf.write_gguf(tmp_path / "other.gguf", first)
    with pytest.raises(ValueError, match=r"several models: name one of m-00001-of-00002\.gguf, other\.gguf"):
        mt.load(tmp_path)


def test_it_is_a_lazy_mapping_of_read_only_views(rng, tmp_path):
    files = cf.modelopt(rng, "mxfp4")
    checkpoint = mt.load(str(files.write(tmp_path) / "model.safetensors"))
    assert len(checkpoint) == len(files.expected) and f"{Q}.weight" in checkpoint
    assert checkpoint.get(f"{Q}.weight_scale") is None

    def is_mapped():
        return str(tmp_path) in Path("/proc/self/maps").read_text()

    assert not is_mapped()
    weight = checkpoint[f"{Q}.weight"]
    assert is_mapped() and not weight.data.flags.writeable and checkpoint[cf.EMBEDDING].flags.aligned
    del weight
    assert not is_mapped()

    descriptors = len(os.listdir("/proc/self/fd"))
    held = dict(pickle.loads(pickle.dumps(checkpoint)))
    assert len(os.listdir("/proc/self/fd")) <= descriptors + 1
    assert_loads(held, files.expected)


def test_dense_files_need_no_index_and_a_stale_one_is_passed_over(rng, tmp_path):
    files = cf.dense(rng)
    files.stored["fp8.weight"] = files.expected["fp8.weight"] = cf.weights(rng, (2, 3)).astype(cf.E4M3)
    index = files.write(tmp_path / "a", shards=2) / "model.safetensors.index.json"
    index.rename(files.write(tmp_path / "b") / index.name)
    for folder in "ab":
        checkpoint = mt.load(tmp_path / folder)
        assert_loads(checkpoint, files.expected)
        assert checkpoint.convention is None


def reversed_keys(value):
    return {key: reversed_keys(value[key]) for key in reversed(value)} if isinstance(value, dict) else value


@pytest.mark.parametrize(
    "spell",
    [
        lambda value: json.dumps(value, indent=2).replace("\n", "\r\n").encode(),
        lambda value: json.dumps(value, indent="\t").replace("\n", "\r").encode() + b"\n\n",
        lambda value: json.dumps(reversed_keys(value), separators=(",", ":")).encode(),
        lambda value: json.dumps(value).encode("utf-8-sig"),
        lambda value: json.dumps(value).encode("utf-16"),
        lambda value: json.dumps(value).replace(": 16", ": 16.0").encode(),
    ],
    ids=["crlf", "cr_and_tabs", "order_and_spacing", "bom", "utf16", "whole_reals"],
)
def test_json_may_be_spelled_any_way(rng, tmp_path, spell):
    groups = [cf.config_group("nvfp4", ["Linear"]), cf.config_group("nvfp4", [K, V], activations=True)]
    files = cf.compressed_tensors(rng, "nvfp4", groups)
    for path in files.write(tmp_path, shards=2).glob("*.json"):
        path.write_bytes(spell(cf.read_json(path)))
    checkpoint = mt.load(tmp_path)
    assert_loads(checkpoint, files.expected)
    assert checkpoint.input_formats == {f"{K}.weight": "nvfp4", f"{V}.weight": "nvfp4"}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves the folder that it returns as owner/model, as links in a snapshot."""
    import huggingface_hub

    repository, snapshot = tmp_path / "repository", tmp_path / "snapshots" / "c0ffee"

    def snapshot_download(name, *, revision, allow_patterns, ignore_patterns):
        if name != "owner/model" or revision not in (None, "v1", snapshot.name):
            raise huggingface_hub.errors.LocalEntryNotFoundError("no such model")
        for path in filter(Path.is_file, repository.rglob("*")):
            link = snapshot / path.relative_to(repository)
            wanted, unwanted = (
                any(fnmatchcase(str(path.relative_to(repository)), pattern) for pattern in patterns)
                for patterns in (allow_patterns, ignore_patterns)
            )
            if wanted and not unwanted and not link.exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path)
        return str(snapshot)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    monkeypatch.chdir(tmp_path)
    return repository


@pytest.mark.parametrize("shards", [1, 2])
def test_a_hub_name_fetches_one_copy_of_the_weights(rng, hub, shards):
    files, original = cf.modelopt(rng, "nvfp4"), cf.gpt_oss(rng, "original")
    files.write(hub, shards)
    needed = {path.name for path in hub.iterdir()} | {"tokenizer.model"}
    (original.write(hub / "original") / "model.safetensors").rename(hub / "original" / "part.safetensors")
    for name in "tokenizer.model", "consolidated.safetensors", "pytorch_model.bin", "other.gguf":
        (hub / name).write_text("not needed")
    q = cf.scaled(rng, (4, 32), "mxfp4")
    cf.write_gguf(hub / "m[4].gguf", {"w": cf.ggml_records(q)})

    Path("owner/model-nvfp4").mkdir(parents=True)
    checkpoint = mt.load("owner/model", revision="v1")
    assert_loads(checkpoint, files.expected)
    assert {path.name for path in checkpoint.path.iterdir()} == needed
    assert_loads(mt.load("owner/model/original"), original.expected)
    assert_loads(mt.load("owner/model/m[4].gguf"), {"w": q})


def test_what_is_not_there(hub):
    hub.mkdir()
    (hub / "README.md").write_text("no weights")
    for source, cause in {
        "owner/other": "no file or folder 'owner/other', and the hub .*: no such model",
        "owner/model": "has no safetensors files: name a GGUF file",
        "owner/model/a.gguf": "has no 'a.gguf'",
        Path("owner/model"): "no file or folder 'owner/model'$",
        "./model": "no file or folder './model'$",
        "a.safetensors": "no file or folder 'a.safetensors'$",
        "": "no file or folder ''$",
        "repository": "holds no safetensors or GGUF files",
    }.items():
        with pytest.raises(FileNotFoundError, match=cause):
            mt.load(source)
    with pytest.raises(ValueError, match="a revision is for a hub name"):
        mt.load(hub, revision="v1")


def test_importing_and_loading_take_no_heavy_library(rng, tmp_path):
    script = """
import sys, microtile as mt
assert not {"gguf", "safetensors", "huggingface_hub", "rich", "microtile._checkpoint"} & set(sys.modules)
assert "load" in dir(mt) and not hasattr(mt, "absent")
dict(mt.load(sys.argv[1]))
assert not {"torch", "transformers", "huggingface_hub"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, cf.torchao(rng, "mxfp8_e4m3").write(tmp_path)], check=True)


@pytest.mark.gpu
def test_to_the_gpu_and_back(rng, tmp_path):
    files = cf.torchao(rng, "nvfp4")
    checkpoint = mt.load(files.write(tmp_path / "in"), device="cuda")
    assert {str(tensor.device) for tensor in checkpoint.values()} == {"cuda:0"}
    mt.save(tmp_path / "out", dict(checkpoint), "modelopt")
    assert_loads(mt.load(tmp_path / "out"), files.expected)
