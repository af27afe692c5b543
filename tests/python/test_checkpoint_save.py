import os

import numpy as np
import pytest

import checkpoint_files as cf
import microtile as mt
import oracle
from checkpoint_files import DOWN, Q, assert_holds, assert_same


def wrap(tensors):
    return {
        name: mt.ScaledTensor(q.data, q.scales, q.format, q.shape, global_scale=q.factor)
        if isinstance(q, oracle.Scaled)
        else q
        for name, q in tensors.items()
    }


def assert_includes(actual, expected):
    if not isinstance(expected, dict):
        assert actual == expected
    else:
        for key, value in expected.items():
            assert_includes(actual[key], value)


@pytest.mark.parametrize(
    ("maker", "format"), [row for row in cf.CONVENTIONS if row[0] not in (cf.mlx, cf.torchao)]
)
def test_it_stores_what_the_tool_would(rng, tmp_path, maker, format):
    files, convention = maker(rng, format), maker.__name__.replace("_", "-")
    names = [] if format == "mxfp4" or maker is cf.gpt_oss else [f"{module}.weight" for module in cf.SHAPES]
    mt.save(
        tmp_path,
        wrap(files.expected),
        convention,
        config=files.config,
        input_formats=dict.fromkeys(names, format),
        input_scales=dict.fromkeys(names if format == "nvfp4" else [], 1 / 512),
    )
    stored = cf.read_tensors(tmp_path)
    assert set(stored) == set(files.stored)
    for name, array in files.stored.items():
        assert_same(stored[name], array)
    if files.config and "ignore" in files.settings:
        files.settings["ignore"] = ["model.embed_tokens", "lm_head"]
        if maker is cf.compressed_tensors:
            files.settings["ignore"] += [r"re:(.*\.)?embed_tokens$", r"re:(.*\.)?lm_head$"]
    for name, document in (files.other_json | {"config.json": files.config or {}}).items():
        assert_includes(cf.read_json(tmp_path / name), document)


@pytest.mark.parametrize("convention", ["compressed-tensors", "modelopt"])
def test_mixed_formats_layouts_views_and_shards(rng, tmp_path, convention):
    expected = {f"{f}.weight": cf.scaled(rng, (40, 64), f) for f in ("nvfp4", "mxfp4", "mxfp8_e4m3")}
    stack = expected["stack.weight"] = cf.scaled(rng, (3, 8, 32), "nvfp4")
    stack.factor = np.float32([[1], [0.3], [7]])
    expected["empty.weight"] = oracle.quantize(np.zeros((0, 64)), "mxfp4")
    tensors = wrap(expected)
    tensors["nvfp4.weight"] = mt.concatenate([tensors["nvfp4.weight"][:7], tensors["nvfp4.weight"][7:]])
    expected["nvfp4.weight"].factor = expected["nvfp4.weight"].factor.reshape(())
    tensors["mxfp4.weight"] = tensors["mxfp4.weight"].with_scale_layout("amd_32x8")
    q = expected["mxfp8_e4m3.weight"]
    tensors["mxfp8_e4m3.weight"] = mt.ScaledTensor(
        q.data.T.copy(), q.scales.T.copy(), q.format, (64, 40), axis=0
    ).T
    dense = {"view": cf.weights(rng, (9, 5)).T[::2], "scalar": np.array(3), "none": np.zeros((0, 2), bool)}

    mt.save(tmp_path / "new" / "model", tensors | dense, convention, max_shard_size="2kB")
    checkpoint = mt.load(tmp_path / "new" / "model")
    assert set(checkpoint) == set(tensors | dense)
    for name, q in expected.items():
        assert_holds(checkpoint[name], q)
    for name, array in dense.items():
        assert_same(checkpoint[name], array)
    index = cf.read_json(checkpoint.path / "model.safetensors.index.json")
    assert len(set(index["weight_map"].values())) > 2
    assert index["metadata"]["total_size"] == sum(x.nbytes for x in cf.read_tensors(checkpoint.path).values())


def test_pytorch_tensors(rng, tmp_path):
    torch = pytest.importorskip("torch")
    x = cf.weights(rng, (8, 64))
    tensor = torch.tensor(x.astype(np.float32)).bfloat16()
    dense = {
        "t": torch.nn.Parameter(tensor).T,
        "one": tensor[2, 3],
        "column": tensor[:1, 5],
        "none": tensor[:0],
    }
    mt.save(tmp_path, dense | {"q.weight": mt.quantize(tensor, "nvfp4")})
    checkpoint = mt.load(tmp_path)
    assert_holds(checkpoint["q.weight"], oracle.quantize(x, "nvfp4"))
    for name, array in {"t": x.T, "one": x[2, 3], "column": x[:1, 5], "none": x[:0]}.items():
        assert_same(checkpoint[name], array)


def test_inputs_that_cannot_be_declared_warn(rng, tmp_path):
    with pytest.warns(UserWarning, match="declared as dense, not nvfp4, for want of an input scale"):
        mt.save(tmp_path, wrap(cf.mlx(rng, "nvfp4").expected), input_formats={f"{Q}.weight": "nvfp4"})
    assert mt.load(tmp_path).input_formats == {}


def test_misuse_leaves_nothing(rng, tmp_path):
    x = rng.standard_normal((32, 64), np.float32)
    good = mt.quantize(x, "nvfp4")
    for tensors, options, cause in [
        ({"w.weight": mt.quantize(x, "mxint8")}, {}, "'w.weight' is mxint8, but compressed-tensors has"),
        ({"w.weight": mt.quantize(x, "mxfp6_e2m3")}, {"convention": "modelopt"}, "but modelopt has"),
        ({"w.weight": mt.quantize(x[:, :40], "mxfp4")}, {}, "K = 40"),
        ({"w.weight": mt.quantize(x, "mxfp8", axis=0)}, {}, "K must be last"),
        ({"w.weight": mt.concatenate([good, mt.quantize(2 * x, "nvfp4")])}, {}, "different tensor factors"),
        ({"w.weight": mt.quantize(x, "nvfp4", global_scale=1e-40)}, {}, "reciprocal overflows"),
        ({"w.weight": mt.quantize(x * np.nan, "nvfp4")}, {}, "not finite and positive"),
        ({"w.weight": mt.quantize(x * np.nan, "mxfp4")}, {}, r"'w.weight' has a NaN scale at \[0, 0\]"),
        ({"w": good}, {}, "end with '.weight'"),
        ({"__metadata__": x}, {}, "'__metadata__' is already taken"),
        ({"b.weight_packed": x}, {}, "'b.weight_packed' would be read as part of a quantized weight"),
        ({"w": x.astype(object)}, {}, "dtype object"),
        ({"w": [1.0]}, {}, "'w' must be a NumPy array"),
        ({3: x}, {}, "name must be a str"),
        ({}, {"convention": "gguf"}, "'gguf' cannot be written"),
        ({}, {"convention": "gpt-oss"}, "only its stacks of experts"),
        ({}, {"max_shard_size": "big"}, "such as '5GB'"),
        ({}, {"config": {"dtype": np.float32}}, "not JSON serializable"),
        ({}, {"input_formats": {"b.weight": "mxfp4"}}, "not among the tensors"),
        ({}, {"input_formats": {"a.weight": "int4"}}, "unknown format 'int4'"),
        ({}, {"input_scales": {"a.weight": 1}}, "not 'nvfp4'"),
        (
            {},
            {"input_formats": {"a.weight": "nvfp4"}, "input_scales": {"a.weight": 0}},
            "finite and positive",
        ),
    ]:
        with pytest.raises((ValueError, TypeError), match=cause):
            mt.save(tmp_path / "out", {"a.weight": good} | tensors, **{"max_shard_size": 1} | options)
        assert not os.listdir(tmp_path)


def test_what_may_be_replaced(rng, tmp_path):
    old, new = cf.dense(rng).write(tmp_path / "model", shards=2), {"w": cf.weights(rng, 4)}
    before = {path: path.read_bytes() for path in old.iterdir()}
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        mt.save(old, new)
    for path in tmp_path, tmp_path / "notes":
        with pytest.raises(FileExistsError, match="is not a checkpoint"):
            mt.save(path, new, overwrite=True)
    with pytest.raises(ValueError, match="a checkpoint is a folder"):
        mt.save(tmp_path / "w.safetensors", new)
    with pytest.raises(ValueError, match="would overwrite the input"):
        mt.save(old, mt.load(old), overwrite=True)
    with pytest.raises(TypeError):
        mt.save(old, new | {"bad": None}, overwrite=True)
    assert {path: path.read_bytes() for path in old.iterdir()} == before

    mt.save(old, new, overwrite=True)
    assert sorted(os.listdir(old)) == ["config.json", "model.safetensors"]
    assert sorted(os.listdir(tmp_path)) == ["model", "notes"]
    assert (old / "model.safetensors").stat().st_mode == (tmp_path / "notes").stat().st_mode


def test_other_work_is_never_replaced(rng, tmp_path, monkeypatch):
    new = {"w": cf.weights(rng, 4)}
    outer = cf.dense(rng).write(tmp_path / "outer")
    inner = cf.dense(rng).write(outer / "inner")
    with pytest.raises(FileExistsError, match="holds the folder inner too"):
        mt.save(outer, new, overwrite=True)
    (inner / "config.json").unlink()
    with pytest.raises(FileExistsError, match="is not a checkpoint"):
        mt.save(inner, new, overwrite=True)
    assert cf.EMBEDDING in mt.load(outer) and cf.EMBEDDING in mt.load(inner)

    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    with pytest.raises(ValueError, match="is the working folder"):
        mt.save(".", new)


def test_a_dense_model_loses_its_old_quantization_config(rng, tmp_path):
    files = cf.mlx(rng, "mxfp4")
    mt.save(tmp_path, {f"{DOWN}.weight": cf.weights(rng, (64, 96))}, config=files.config)
    assert mt.load(tmp_path).config == cf.LLAMA
    assert "quantization" in files.config
