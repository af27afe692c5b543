"""microtile inspect, quantize and convert."""

import json
import os
import re
import signal
from functools import partial

import numpy as np
import pytest

import checkpoint_files as cf
import microtile as mt
import oracle
from checkpoint_files import DOWN, GATE, UP, K, O, Q, V, assert_holds, assert_same
from microtile._cli import main


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        printed = capsys.readouterr()
        run.stderr = printed.err
        return json.loads(printed.out) if "--json" in arguments else printed.out

    return run


def relative_error(weight, q):
    return np.linalg.norm(oracle.dequantize(q) - oracle.values(weight)) / np.linalg.norm(
        oracle.values(weight)
    )


def expected_quantized(tensors, format, rule="floor"):
    expected = {}
    for modules in (Q, K, V), (GATE, UP), (O,), (DOWN,):
        weights = {name: tensors[name] for name in (f"{module}.weight" for module in modules)}
        factor = max(np.abs(weight.astype(np.float32)).max() for weight in weights.values()) / np.float32(
            2688
        )
        for name, weight in weights.items():
            expected[name] = oracle.quantize(weight, format, rule, factor if format == "nvfp4" else None)
    return expected


@pytest.mark.parametrize(
    ("format", "rule", "convention"),
    [
        ("nvfp4", None, "modelopt"),
        ("nvfp4", None, "compressed-tensors"),
        ("mxfp4", "even", "compressed-tensors"),
        ("mxfp6_e2m3", None, "compressed-tensors"),
        ("mxfp8_e4m3", "rceil", "modelopt"),
    ],
)
def test_quantize(rng, tmp_path, run, format, rule, convention):
    files = cf.dense(rng)
    options = ["--format", format, "--convention", convention, *(["--rule", rule] if rule else [])]
    printed = run("quantize", files.write(tmp_path / "in", shards=3), tmp_path / "out", *options)
    assert "quantized 7 layers" in printed and f"left dense (embedding): {cf.EMBEDDING}" in printed
    checkpoint = mt.load(tmp_path / "out")
    if (format, convention) == ("mxfp8_e4m3", "modelopt"):
        assert "7 layers are declared as mxfp8_e4m3, not dense" in run.stderr
    else:
        assert run.stderr == "" and not checkpoint.input_formats
    assert checkpoint.convention == convention and set(checkpoint) == set(files.stored)
    assert checkpoint.config.items() > cf.LLAMA.items()
    for name, q in expected_quantized(files.stored, format, rule or "floor").items():
        assert_holds(checkpoint[name], q)
    for name in cf.EMBEDDING, *cf.NORMS:
        assert_same(checkpoint[name], files.stored[name])


def test_what_is_left_dense(rng, tmp_path, run):
    files = cf.dense(rng)
    more = {
        "lm_head": (8, 32),
        "moe.gate": (4, 32),
        "moe.router.layer": (4, 32),
        "ragged": (4, 40),
        "visual.0.fc": (4, 32),
        "my_visual": (4, 32),
    }
    files.stored |= {f"{module}.weight": cf.weights(rng, shape) for module, shape in more.items()}
    files.stored |= {
        "zero.weight": np.zeros((4, 32), np.float16),
        "moe.experts.down_proj": cf.weights(rng, (2, 32, 32)),
    }
    files.stored[f"{K}.weight"] *= 100
    patterns = [
        "--ignore",
        "visual",
        "--ignore",
        "layers.*.k_proj",
        "--ignore",
        "re:.*(up|down)_proj.weight$",
    ]
    options = ["-f", "nvfp4", "--include", "lm_head", "--json", *patterns]
    report = run("quantize", files.write(tmp_path / "in"), tmp_path / "out", *options)

    assert report["left_dense"] == {
        cf.EMBEDDING: "embedding",
        "moe.gate.weight": "router",
        "moe.router.layer.weight": "router",
        "moe.experts.down_proj": "experts in one tensor",
        "ragged.weight": "K is no multiple of 16",
        **{f"{module}.weight": "ignored" for module in (K, UP, DOWN, "visual.0.fc")},
    }
    checkpoint = mt.load(tmp_path / "out")
    dense = {name.removesuffix(".weight") for name in report["left_dense"] if name.endswith(".weight")}
    ignore = checkpoint.config["quantization_config"]["ignore"]
    assert {name for name in ignore if not name.startswith("re:")} == dense
    expression = "|".join(name[3:] for name in ignore if name.startswith("re:"))
    modules = {name.removesuffix(".weight") for name in checkpoint if name.endswith(".weight")}
    assert {module for module in modules if re.match(expression, f"outer.{module}")} == dense
    assert not mt.dequantize(checkpoint["zero.weight"]).any()
    # The ignored k has no say in the factor.
    largest = max(float(np.abs(files.stored[f"{module}.weight"]).max()) for module in (Q, V))
    assert checkpoint[f"{Q}.weight"].global_scale == pytest.approx(largest / 2688)


@pytest.mark.parametrize(
    ("model_type", "name", "shape", "convention"),
    [
        ("gpt2", "h.0.mlp.c_fc.weight", (64, 96), "modelopt"),
        ("gpt_oss", f"{cf.LAYER}mlp.experts.down_proj", (2, 64, 96), "gpt-oss"),
    ],
)
def test_weights_that_are_stored_with_k_first(rng, tmp_path, run, model_type, name, shape, convention):
    weight = cf.weights(rng, shape)
    folder = cf.Files({"model_type": model_type}, {name: weight}, {}).write(tmp_path / "in")
    report = run("quantize", folder, tmp_path / "out", "-f", "mxfp4", "--convention", convention, "--json")
    expected = oracle.quantize(weight.swapaxes(-1, -2), "mxfp4")
    assert_holds(mt.load(tmp_path / "out")[name], expected)
    assert report["recipes"][0]["error"] == pytest.approx(relative_error(weight.swapaxes(-1, -2), expected))


def test_gpt_oss_declares_the_experts_that_stay_dense(rng, tmp_path, run):
    names = [f"model.layers.{i}.mlp.experts.{part}_proj" for i in (0, 1) for part in ("gate_up", "down")]
    files = cf.Files({"model_type": "gpt_oss"}, {name: cf.weights(rng, (2, 32, 32)) for name in names}, {})
    command = "quantize", files.write(tmp_path / "in"), tmp_path / "out", "-f", "mxfp4", "--convention"
    run(*command, "gpt-oss", "--ignore", "1.*.down_proj", status=2)
    assert f"or neither, got only '{names[2]}'" in run.stderr
    run(*command, "gpt-oss", "--ignore", "layers.1")
    dense = mt.load(tmp_path / "out").config["quantization_config"]["modules_to_not_convert"]
    assert [name for name in dense if "experts" in name] == ["model.layers.1.mlp.experts"]


@pytest.mark.parametrize(
    ("name", "format", "note"),
    [
        ("h.0.c_fc", "mxfp4", "Conv1D"),
        ("mlp.experts.0.w1", "nvfp4", "misreads experts"),
        ("mlp.experts.0.w1", "mxfp4", ""),
        ("ignored.experts.0.w1", "mxfp4", "dense experts"),
        ("ignored.experts.0.w1", "mxfp8", ""),
    ],
)
def test_it_warns_of_what_transformers_would_misread(rng, tmp_path, run, name, format, note):
    weights = {f"{module}.weight": cf.weights(rng, (32, 32)) for module in (name, "fc", "ignored.fc")}
    folder = cf.Files({"model_type": "gpt2"}, weights, {}).write(tmp_path / "in")
    run("quantize", folder, tmp_path / "out", "-f", format, "--ignore", "ignored")
    assert note in run.stderr and bool(note) == bool(run.stderr)


def test_it_warns_of_llama_4s_experts(rng, tmp_path, run):
    weights = {"fc.weight": cf.weights(rng, (32, 32)), "moe.experts.down_proj": cf.weights(rng, (2, 32, 32))}
    folder = cf.Files({"model_type": "llama4"}, weights, {}).write(tmp_path / "in")
    run("quantize", folder, tmp_path / "out", "-f", "mxfp4")
    assert "Llama 4's stacks of experts" in run.stderr


@pytest.mark.parametrize("dtype", oracle.DENSE)
def test_comparing(rng, tmp_path, run, monkeypatch, dtype):
    monkeypatch.setattr("microtile._checkpoint.quantizing._CHUNK_ELEMENTS", 700)
    files = cf.dense(rng)
    files.stored = {name: array.astype(oracle.DENSE[dtype]) for name, array in files.stored.items()}
    command = ["quantize", files.write(tmp_path), "--format", "mxfp4, nvfp4,mxint8", "--rule", "floor,ceil"]
    report, table = run(*command, "--json"), run(*command).splitlines()

    names = ["mxfp4:floor", "mxfp4:ceil", "nvfp4", "mxint8:floor", "mxint8:ceil"]
    assert [recipe["name"] for recipe in report["recipes"]] == table[0].split()[2:] == names
    assert [recipe["bits_per_weight"] for recipe in report["recipes"]] == [4.25, 4.25, 4.5, 8.25, 8.25]
    assert len(report["layers"]) == 7
    for column, recipe in enumerate(report["recipes"]):
        expected = expected_quantized(files.stored, recipe["format"], recipe["rule"])
        errors = {name: relative_error(files.stored[name], q) for name, q in expected.items()}
        for layer, line in zip(report["layers"], table[1:], strict=False):
            assert layer["errors"][recipe["name"]] == pytest.approx(errors[layer["name"]])
            assert line.split()[2 + column] == f"{errors[layer['name']]:.5f}"
        norms = [np.sum(oracle.values(files.stored[name]) ** 2) for name in errors]
        assert recipe["error"] ** 2 == pytest.approx(np.average(np.square([*errors.values()]), weights=norms))


def test_the_plot_names_each_recipe(rng, tmp_path, run):
    pytest.importorskip("matplotlib")
    run("quantize", cf.dense(rng).write(tmp_path), "--plot", tmp_path / "errors.svg")
    plot = (tmp_path / "errors.svg").read_text()
    assert all(word in plot for word in ("nvfp4, 4.5 bits", "mxfp8_e4m3:floor", "self_attn.q_proj"))
    for path in "errors.txt", "absent/errors.png":
        run("quantize", tmp_path, "--plot", tmp_path / path, status=2)
        assert "--plot" in run.stderr


@pytest.mark.parametrize("convention", ["compressed-tensors", "modelopt"])
@pytest.mark.parametrize("format", ["nvfp4", "mxfp4", "mxfp8_e4m3"])
@pytest.mark.parametrize("maker", [cf.compressed_tensors, cf.modelopt, cf.mlx, cf.torchao])
def test_convert(rng, tmp_path, run, maker, format, convention):
    files = maker(rng, format)
    source = mt.load(files.write(tmp_path / "in", shards=2))
    report = run("convert", source.path, tmp_path / "out", "--to", convention, "--json")
    converted = mt.load(tmp_path / "out")
    assert report["convention"] == converted.convention == convention
    assert (tmp_path / "out" / "hf_quant_config.json").exists() == (convention == "modelopt")
    assert set(converted) == set(files.expected)
    for name, tensor in files.expected.items():
        if maker is cf.mlx and format == "nvfp4" and isinstance(tensor, oracle.Scaled):
            tensor.factor = np.float32(1)
        (assert_holds if isinstance(tensor, oracle.Scaled) else assert_same)(converted[name], tensor)
    assert converted.input_scales == source.input_scales
    assert (converted.input_formats != source.input_formats) == ("7 layers are declared as" in run.stderr)


def test_convert_carries_an_fp8_cache_and_refuses_what_it_would_lose(rng, tmp_path, run):
    files = cf.modelopt(rng, "nvfp4")
    cache = files.other_json["hf_quant_config.json"]["quantization"]
    cache["kv_cache_quant_algo"], files.stored[f"{K}.k_scale"] = "FP8", np.array(0.5, np.float32)
    run("convert", files.write(tmp_path / "a"), tmp_path / "b")
    assert mt.load(tmp_path / "b")[f"{cf.LAYER}self_attn.k_scale"].tolist() == [0.5]
    run("convert", tmp_path / "b", tmp_path / "c", "--to", "modelopt")
    assert mt.load(tmp_path / "c")[f"{K}.k_scale"].tolist() == 0.5
    assert run("inspect", tmp_path / "c", "--json")["kv_cache"] == "FP8"

    cache["kv_cache_quant_algo"] = "NVFP4"
    run("convert", files.write(tmp_path / "a"), tmp_path / "d", status=2)
    assert "KV cache of NVFP4" in run.stderr
    tensors = {
        "a.weight": cf.ggml_records(cf.scaled(rng, (2, 32), "mxfp4")),
        "b.weight": (8, (1, 32), bytes(34)),
    }
    run("convert", cf.write_gguf(tmp_path / "m.gguf", tensors), tmp_path / "d", status=2)
    assert "'b.weight' is Q8_0" in run.stderr


@pytest.mark.parametrize("command", [["quantize", "-f", "mxfp4"], ["convert"]])
def test_side_files_travel_and_the_input_is_safe(rng, tmp_path, run, command):
    blobs = (cf.dense(rng) if command[1:] else cf.modelopt(rng, "mxfp4")).write(tmp_path / "blobs", shards=2)
    side = [
        "tokenizer.json",
        "LICENSE",
        "modeling.py",
        "additional_chat_templates/a.jinja",
        "1_Pooling/config.json",
    ]
    for name in *side, "pytorch_model.bin", "pytorch_model.bin.index.json", ".git/config", "onnx/config.json":
        (blobs / name).parent.mkdir(exist_ok=True)
        (blobs / name).write_text(name)
    snapshot, out = tmp_path / "snapshot", tmp_path / "out"
    for path in filter(os.path.isfile, blobs.rglob("*")):
        link = snapshot / path.relative_to(blobs)
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(path)

    (tmp_path / "alias").symlink_to(snapshot)
    aliases = snapshot / "onnx" / "..", tmp_path / "alias"
    for path in snapshot, *aliases, snapshot / "1_Pooling", blobs, tmp_path:
        run(*command, snapshot, path, "--overwrite", status=2)
        assert "would overwrite the input" in run.stderr
    run(*command, snapshot, out)
    written = {str(path.relative_to(out)): path for path in out.rglob("*") if path.is_file()}
    assert set(written) == {*side, "config.json", "model.safetensors"}
    assert all(written[name].read_text() == name and not written[name].is_symlink() for name in side)
    run(*command, snapshot, out, status=2)
    run(*command, snapshot, out, "--overwrite", "--max-shard-size", "4KiB")
    assert len(list(out.glob("model-*.safetensors"))) > 2


@pytest.mark.parametrize("fault", ["nan", "disk", signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_failure_midway_leaves_nothing(rng, tmp_path, monkeypatch, capsys, request, fault):
    import safetensors.numpy

    if not isinstance(fault, str):
        # Tests that run in the background inherit ignored signals.
        usual = signal.default_int_handler if fault == signal.SIGINT else signal.SIG_DFL
        request.addfinalizer(partial(signal.signal, fault, signal.signal(fault, usual)))
    files, save_file, saved = cf.dense(rng), safetensors.numpy.save_file, []
    if fault == "nan":
        files.stored[f"{O}.weight"][3, 4] = np.nan

    def save_or_fail(*arguments):
        saved.append(save_file(*arguments))
        if len(saved) == 3 and fault == "disk":
            raise safetensors.SafetensorError("No space left on device")
        if len(saved) == 3 and fault != "nan":
            signal.raise_signal(fault)

    monkeypatch.setattr(safetensors.numpy, "save_file", save_or_fail)
    paths = [str(files.write(tmp_path / "in")), str(tmp_path / "out")]
    try:
        status = main(["quantize", *paths, "-f", "mxfp4", "--max-shard-size", "1"])
    except SystemExit as exit:
        status = exit.code
    assert status == (2 if isinstance(fault, str) else 128 + fault)
    assert len(saved) >= 3 and os.listdir(tmp_path) == ["in"]
    assert {"nan": f"'{O}.weight' holds NaN", "disk": "No space"}.get(fault, "") in capsys.readouterr().err


def test_inspect(rng, tmp_path, run):
    files = cf.modelopt(rng, lambda module: "mxfp8_e4m3" if module == DOWN else "nvfp4")
    report = run("inspect", files.write(tmp_path, shards=2), "--json")
    assert (report["convention"], report["damage"], len(report["files"])) == ("modelopt", [], 2)
    assert [(row["format"], row["tensors"], row["bits_per_weight"]) for row in report["formats"]] == [
        ("mxfp8_e4m3", 1, 8.25),
        ("nvfp4", 6, pytest.approx(4.5 + 6 * 32 / 18432, abs=1e-4)),
        ("bfloat16", 4, 16),
    ]
    assert {row["name"]: tuple(row["shape"]) for row in report["tensors"]} == {
        name: tensor.shape for name, tensor in files.expected.items()
    }
    lines = [line.split() for line in run("inspect", tmp_path, "--tensors").splitlines()]
    assert [f"{DOWN}.weight", "mxfp8_e4m3", "64x96", "6.3", "kB"] in lines
    assert ["convention", "modelopt"] in lines and lines[-1] == ["no", "damage"]


def test_inspect_lists_all_damage_once(rng, tmp_path, run):
    files = cf.modelopt(rng, "mxfp8_e4m3")
    del files.stored[f"{K}.weight_scale"]
    files.stored[f"{Q}.weight_scale"][0, 0] = 0xFF
    files.stored[f"{V}.weight"][0, 0] = np.nan
    files.stored["\x1b[2J"] = np.float32([-np.inf])
    files.stored[f"{DOWN}.weight"] = files.stored.pop(f"{DOWN}.weight")
    path = files.write(tmp_path) / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-9])

    causes = [
        f"cuts off '{DOWN}.weight'",
        f"'{K}.weight_scale'",
        "an infinity",
        "NaN scale",
        f"'{V}.weight' holds NaN",
    ]
    for options, count in ([], 5), (["--quick"], 2):
        damage = run("inspect", tmp_path, "--json", *options, status=1)["damage"]
        assert all(
            cause in line and str(path) in line for cause, line in zip(causes[:count], damage, strict=True)
        )
    printed = run("inspect", tmp_path, "--tensors", status=1)
    assert printed.count("damage: ") == 5 and "\x1b" not in printed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("quantize dense out", "one --format"),
        ("quantize dense out -f mxfp4 --rule floor,even", "one --rule"),
        ("quantize dense out -f mxint8", "cannot hold mxint8"),
        ("quantize dense out -f int4", "unknown format 'int4'"),
        ("quantize dense out -f mxfp4 --rule up", "unknown rule 'up'"),
        ("quantize dense out -f nvfp4 --rule even", "nvfp4 does not have"),
        ("quantize dense out -f nvfp4 --ignore dwon_proj", "'dwon_proj' matches no weight"),
        ("quantize dense out -f nvfp4 --ignore re:(", "not a regular expression"),
        ("quantize dense out -f nvfp4 --ignore *", "no weight of"),
        ("quantize dense out -f mxfp4 --convention gpt-oss", "packs only experts"),
        ("quantize dense --overwrite", "need an OUTPUT"),
        ("quantize packed out -f nvfp4", "quantized already"),
        ("convert dense out", "no block-scaled weights"),
        ("convert packed out", "only the gpt-oss convention"),
        ("convert packed out --to mlx", "'mlx' cannot be written"),
        ("inspect ./absent", "no file or folder './absent'"),
    ],
)
def test_misuse_is_one_line(rng, tmp_path, run, monkeypatch, arguments, cause):
    cf.dense(rng).write(tmp_path / "dense")
    cf.gpt_oss(rng, "transformers").write(tmp_path / "packed")
    monkeypatch.chdir(tmp_path)
    assert run(*arguments.split(), status=2) == ""
    assert cause in run.stderr and run.stderr.count("\n") == 1
    assert sorted(os.listdir()) == ["dense", "packed"]
