"""Stock transformers loads what the commands and `save` write."""

import numpy as np
import pytest

import checkpoint_files as cf
import microtile as mt
import oracle
from microtile._cli import main

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("compressed_tensors")

TOKENS = torch.arange(12)[None]
SIZES = {key: value for key, value in cf.LLAMA.items() if type(value) is int}


def load_stock(folder, model_class=transformers.AutoModelForCausalLM, **options):
    model, report = model_class.from_pretrained(folder, output_loading_info=True, **options)
    assert not any(report.values()), report
    return model


def dequantized(checkpoint, name):
    return torch.tensor(mt.dequantize(checkpoint[name])).bfloat16()


def assert_runs_our_weights(folder):
    checkpoint, model = mt.load(folder), load_stock(folder)
    with torch.no_grad():
        assert model(TOKENS).logits.isfinite().all()  # The first call decompresses.
    packed = [name for name, tensor in checkpoint.items() if isinstance(tensor, mt.ScaledTensor)]
    assert packed
    for name in packed:
        # The library divides by NVFP4's factor, which may move a value across a tie of bfloat16.
        tolerance = 2**-7 if checkpoint[name].format == "nvfp4" else 0
        torch.testing.assert_close(
            model.get_parameter(name), dequantized(checkpoint, name), rtol=tolerance, atol=0
        )


@pytest.mark.parametrize("format", ["nvfp4", "mxfp4", "mxfp6_e2m3", "mxfp8"])
def test_quantized(rng, tmp_path, format):
    paths = [str(cf.dense(rng).write(tmp_path / "in")), str(tmp_path / "out")]
    assert main(["quantize", *paths, "-f", format, "--ignore", "o_proj", "--max-shard-size", "8kB"]) == 0
    assert_runs_our_weights(tmp_path / "out")


@pytest.mark.parametrize("format", ["nvfp4", "mxfp4", "mxfp8_e4m3"])
def test_converted_with_quantized_inputs_and_cache(rng, tmp_path, format):
    files = cf.modelopt(rng, format)
    files.other_json["hf_quant_config.json"]["quantization"]["kv_cache_quant_algo"] = "FP8"
    files.stored |= {name: np.array(0.5, np.float32) for name in (f"{cf.K}.k_scale", f"{cf.V}.v_scale")}
    assert main(["convert", str(files.write(tmp_path / "in")), str(tmp_path / "out")]) == 0
    assert_runs_our_weights(tmp_path / "out")


def test_converted_from_mlx_with_its_tied_embeddings(rng, tmp_path, capsys):
    files = cf.mlx(rng, "mxfp4")
    q = cf.scaled(rng, (40, 64), "mxfp4")
    files.stored |= {cf.EMBEDDING: q.data.view(np.uint32), "model.embed_tokens.scales": q.scales}
    assert main(["convert", str(files.write(tmp_path / "in")), str(tmp_path / "packed")]) == 0
    assert "--dense-embeddings" in capsys.readouterr().err
    assert main(["convert", str(tmp_path / "packed"), str(tmp_path / "out"), "--dense-embeddings"]) == 0
    assert capsys.readouterr().err == ""
    np.testing.assert_array_equal(oracle.values(mt.load(tmp_path / "out")[cf.EMBEDDING]), oracle.values(q))
    assert_runs_our_weights(tmp_path / "out")


def test_saved_with_mixed_formats(rng, tmp_path):
    tensors = cf.dense(rng).stored
    for module, format in {cf.Q: "nvfp4", cf.K: "nvfp4", cf.UP: "mxfp4", cf.DOWN: "mxfp8"}.items():
        tensors[f"{module}.weight"] = mt.quantize(tensors[f"{module}.weight"], format)
    mt.save(tmp_path, tensors, config=cf.LLAMA)
    assert_runs_our_weights(tmp_path)


@pytest.mark.parametrize("ignored", ["vision_tower", "language_model"])
def test_ignored_layers_that_are_renamed_as_they_load(tmp_path, ignored):
    vision = transformers.CLIPVisionConfig(**SIZES, image_size=16, patch_size=8)
    config = transformers.LlavaConfig(vision_config=vision, text_config=transformers.LlamaConfig(**SIZES))
    dense = transformers.LlavaForConditionalGeneration(config).bfloat16()
    dense.save_pretrained(tmp_path / "in")
    paths = [str(tmp_path / "in"), str(tmp_path / "out")]
    assert main(["quantize", *paths, "-f", "mxfp4", "--ignore", ignored]) == 0

    model = load_stock(tmp_path / "out", type(dense))
    for name, parameter in getattr(dense.model, ignored).named_parameters():
        assert torch.equal(getattr(model.model, ignored).get_parameter(name), parameter)


@pytest.mark.parametrize(
    ("name", "format", "settings"),
    [
        ("PhimoeForCausalLM", "mxfp4", {"num_local_experts": 2}),
        ("GraniteMoeForCausalLM", "mxfp4", {"num_local_experts": 2}),
        ("ModernBertForMaskedLM", "mxfp8", {"pad_token_id": 0, "head_dim": 32}),
    ],
)
def test_routers_and_tied_heads_of_other_names(tmp_path, name, format, settings):
    model_class = getattr(transformers, name)
    model_class(model_class.config_class(**SIZES | settings)).bfloat16().save_pretrained(tmp_path / "in")
    assert main(["quantize", str(tmp_path / "in"), str(tmp_path / "out"), "-f", format]) == 0
    assert load_stock(tmp_path / "out", model_class)(TOKENS).logits.isfinite().all()


def test_mixed_formats_in_a_model_that_gains_a_prefix(rng, tmp_path):
    stored = cf.dense(rng).stored
    for module, format in {cf.Q: "mxfp4", cf.K: "mxfp4", cf.DOWN: "mxfp8"}.items():
        stored[f"{module}.weight"] = mt.quantize(stored[f"{module}.weight"], format)
    mt.save(tmp_path, {name.removeprefix("model."): x for name, x in stored.items()}, config=cf.LLAMA)
    model = load_stock(tmp_path)
    model(TOKENS)
    for name in f"{cf.Q}.weight", f"{cf.DOWN}.weight":
        assert torch.equal(model.get_parameter(name), dequantized(stored, name))


def test_gpt_oss(tmp_path):
    config = transformers.GptOssConfig(**SIZES, num_local_experts=3, num_experts_per_tok=2)
    torch.manual_seed(0)
    dense = transformers.GptOssForCausalLM(config).bfloat16()
    dense.save_pretrained(tmp_path / "in")
    paths = [str(tmp_path / "in"), str(tmp_path / "out")]
    assert main(["quantize", *paths, "-f", "mxfp4", "--convention", "gpt-oss"]) == 0

    model = load_stock(tmp_path / "out", quantization_config=transformers.Mxfp4Config(dequantize=True))
    for name in (f"{cf.LAYER}mlp.experts.{part}_proj" for part in ("gate_up", "down")):
        assert torch.equal(model.get_parameter(name).mT, dequantized(mt.load(tmp_path / "out"), name))
        error = model.get_parameter(name) - dense.get_parameter(name)
        assert error.norm() < 0.15 * dense.get_parameter(name).norm()
