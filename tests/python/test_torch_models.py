"""transformers models with packed weights, against the same models with those weights decoded."""

import copy
import json

import numpy as np
import pytest
from typer.testing import CliRunner

import microtile as mt
import oracle
from checks import assert_equal
from devices import Device, on_torch_devices

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
mtt = pytest.importorskip("microtile.torch")

SIZES = {"vocab_size": 64, "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
DECODER = {**SIZES, "num_key_value_heads": 1, "head_dim": 32, "intermediate_size": 96}
EXPERTS = {**DECODER, "num_experts_per_tok": 2}
# For each model, its configuration and how many packed layers it has.
MODELS = {
    "llama": ({**DECODER, "tie_word_embeddings": True}, 7),
    "gpt2": ({**SIZES, "bos_token_id": 0, "eos_token_id": 0}, 4),
    "gpt_oss": ({**EXPERTS, "num_local_experts": 4}, 6),
    "mixtral": ({**EXPERTS, "num_local_experts": 4}, 6),
    "qwen3_moe": ({**EXPERTS, "num_experts": 12, "moe_intermediate_size": 32}, 6),
}
TOKENS = [[1, 5, 9, 2, 14, 3, 7], [4, 4, 8, 15, 0, 6, 11]]


def random_model(name):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **MODELS[name][0])
    model = transformers.AutoModelForCausalLM.from_config(config, experts_implementation="eager").eval()
    # Biases start at zero, and the rest too small to tell apart.
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) / 8
    return model


def packed_layers(model):
    return {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, mtt.Linear | mtt.GroupedLinear)
    }


def with_rounded_weights(dense, names, format):
    """Rounded by the oracle. Experts are rounded together, as one tensor."""
    dense = copy.deepcopy(dense)
    for name in names:
        is_stack = ".experts." in name
        weight = dense.get_parameter(name if is_stack else f"{name}.weight").data
        if dense.config.model_type == ("gpt_oss" if is_stack else "gpt2"):
            weight = weight.mT
        weight.copy_(torch.from_numpy(oracle.dequantize(oracle.quantize(weight.float().numpy(), format))))
    return dense


@torch.no_grad()
def assert_same_logits(model, reference, tokens=TOKENS, bound=1e-4):
    got, want = (
        net(torch.tensor(tokens, device=net.device)).logits.float().cpu() for net in (model, reference)
    )
    assert ((got - want).norm(dim=-1) <= bound * want.norm(dim=-1)).all(), (got - want).abs().max()


def quantize_command(source, output, *options):
    from microtile._cli import app

    result = CliRunner().invoke(app, ["quantize", str(source), str(output), *options], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return output


@on_torch_devices
@pytest.mark.parametrize("name", MODELS)
def test_quantize_in_place(device, name):
    dense = random_model(name)
    model = mtt.quantize_(copy.deepcopy(dense), "nvfp4").to(device.name)
    assert len(packed_layers(model)) == MODELS[name][1]
    assert_same_logits(model, with_rounded_weights(dense, packed_layers(model), "nvfp4"))


@on_torch_devices
@pytest.mark.parametrize("name", ["llama", "gpt2", "mixtral", "qwen3_moe"])
def test_what_the_command_wrote(device, name, tmp_path):
    dense = random_model(name)
    dense.generation_config.max_length = 11
    dense.save_pretrained(tmp_path / "dense")
    model = mtt.from_pretrained(
        quantize_command(tmp_path / "dense", tmp_path / "packed", "--format", "mxfp4"), device=device.name
    )
    assert len(packed_layers(model)) == MODELS[name][1]
    assert (model.training, model.generation_config.max_length) == (False, 11)
    assert (model.lm_head.weight is model.get_input_embeddings().weight) == dense.config.tie_word_embeddings
    assert_same_logits(model, with_rounded_weights(dense, packed_layers(model), "mxfp4"))


def test_each_expert_keeps_its_own_factor(tmp_path):
    random_model("qwen3_moe").save_pretrained(tmp_path / "dense")
    packed = mt.load(quantize_command(tmp_path / "dense", tmp_path / "packed", "--format", "nvfp4"))
    stack = mtt.from_pretrained(packed.path).model.layers[0].mlp.experts.gate_up_proj.weight
    for expert in range(12):
        parts = (packed[f"model.layers.0.mlp.experts.{expert}.{part}_proj.weight"] for part in ("gate", "up"))
        assert_equal(
            stack[expert].numpy(), np.concatenate([oracle.dequantize(Device().get(part)) for part in parts])
        )


@on_torch_devices
def test_gpt_oss_as_it_is_released(device, tmp_path):
    from safetensors.torch import save_file

    dense = random_model("gpt_oss")
    tensors, stacks = (
        dense.state_dict(),
        [f"model.layers.0.mlp.experts.{name}_proj" for name in ("gate_up", "down")],
    )
    for name in stacks:
        q = oracle.quantize(tensors.pop(name).mT.numpy(), "mxfp4")
        tensors[f"{name}_blocks"] = torch.from_numpy(q.data.reshape(*q.scales.shape, 16).copy())
        tensors[f"{name}_scales"] = torch.from_numpy(q.scales.copy())
    save_file(tensors, tmp_path / "model.safetensors")
    extra = {"architectures": ["GptOssForCausalLM"], "quantization_config": {"quant_method": "mxfp4"}}
    (tmp_path / "config.json").write_text(json.dumps(dense.config.to_dict() | extra))
    model = mtt.from_pretrained(tmp_path, device=device.name)
    assert list(packed_layers(model)) == stacks
    assert_same_logits(model, with_rounded_weights(dense, stacks, "mxfp4"))


@pytest.mark.parametrize(
    "name",
    [
        *(
            f"{tool}_{format}"
            for tool in ("compressed_tensors", "modelopt", "mlx")
            for format in ("mxfp4", "mxfp8", "nvfp4")
        ),
        *("torchao_mxfp8", "torchao_nvfp4", "gpt_oss_hf"),
    ],
)
def test_what_other_tools_wrote(name, vectors, vectors_folder):
    model = mtt.from_pretrained(vectors_folder / "checkpoints" / name, dtype=torch.float32)
    expected = vectors(f"checkpoints/{name}.expected")
    assert packed_layers(model)
    for key, want in expected.items():
        got = model.get_submodule(key.removesuffix(".weight")).weight.detach()
        got = got.mT if name == "gpt_oss_hf" else got
        np.testing.assert_allclose(got.numpy(), want.astype(np.float32), rtol=2**-8, err_msg=key)
    assert model(torch.tensor(TOKENS)).logits.isfinite().all()


@pytest.fixture
def llama_tensors():
    """A configuration, and tensors with one packed weight."""
    dense = random_model("llama")
    tensors = {name: tensor for name, tensor in dense.state_dict().items() if name != "lm_head.weight"}
    tensors[UP] = mt.quantize(tensors[UP], "nvfp4")
    return dense.config.to_dict() | {"architectures": ["LlamaForCausalLM"]}, tensors


UP = "model.layers.0.mlp.up_proj.weight"


def test_inputs_are_quantized_on_request(llama_tensors, tmp_path):
    config, tensors = llama_tensors
    mt.save(tmp_path / "m", tensors, config=config, input_formats={UP: "nvfp4"}, input_scales={UP: 2**-9})
    for asked, want in (False, (None, None)), (True, ("nvfp4", 2**-9)):
        layer = mtt.from_pretrained(tmp_path / "m", quantize_inputs=asked).model.layers[0].mlp.up_proj
        assert (layer.input_format, layer.input_scale) == want


def test_options_take_effect_or_are_refused(llama_tensors, tmp_path):
    config, tensors = llama_tensors
    mt.save(tmp_path / "m", tensors, config=config)
    model = mtt.from_pretrained(
        tmp_path / "m", dtype="bfloat16", use_cache=False, attn_implementation="eager"
    )
    assert (model.dtype, model.config.use_cache, model.config._attn_implementation) == (
        torch.bfloat16,
        False,
        "eager",
    )
    for option, value in {
        "device_map": "auto",
        "torch_dtype": torch.float32,
        "token": "",
        "dtype": torch.float64,
    }.items():
        with pytest.raises(TypeError, match=f"not take {option}|{option} must be"):
            mtt.from_pretrained(tmp_path / "m", **{option: value})


def test_t5_reads_a_weights_type_and_widens_it_for_float16(tmp_path):
    config = transformers.T5Config(vocab_size=16, d_model=32, d_kv=16, d_ff=64, num_layers=1, num_heads=2)
    dense = transformers.T5EncoderModel(config).eval()
    dense.save_pretrained(tmp_path / "dense")
    folder = quantize_command(tmp_path / "dense", tmp_path / "packed", "--format", "mxfp4")
    model, tokens = mtt.from_pretrained(folder), torch.tensor(TOKENS)
    dense = with_rounded_weights(dense, packed_layers(model), "mxfp4")
    torch.testing.assert_close(model(tokens)[0], dense(tokens)[0])
    with pytest.raises(mt.CheckpointError, match=r"wo\.weight holds NaN, or T5EncoderModel converts it"):
        mtt.from_pretrained(folder, dtype=torch.float16)


def test_a_checkpoint_that_does_not_fit_its_model(llama_tensors, tmp_path):
    config, tensors = llama_tensors
    without_norm = {name: tensor for name, tensor in tensors.items() if name != "model.norm.weight"}
    for index, (message, contents, changes) in enumerate(
        [
            (r"model\.norm\.weight is missing", without_norm, {}),
            (r"up_proj\.weight", tensors | {UP: tensors[UP][:32]}, {}),
            ("architectures", tensors, {"architectures": ["NoSuchModel"]}),
        ]
    ):
        mt.save(tmp_path / str(index), contents, config=config | changes)
        with pytest.raises(mt.CheckpointError, match=message):
            mtt.from_pretrained(tmp_path / str(index))


@on_torch_devices
@pytest.mark.parametrize("name", ["llama", "gpt_oss"])
def test_lora_trains_as_it_does_over_the_decoded_weights(device, name):
    peft = pytest.importorskip("peft")
    dense = random_model(name)
    model = mtt.quantize_(copy.deepcopy(dense), "mxfp4")
    tokens, losses = torch.tensor(TOKENS, device=device.name), []
    for base in with_rounded_weights(dense, packed_layers(model), "mxfp4"), model:
        torch.manual_seed(0)
        adapted = peft.get_peft_model(base, peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"])).to(
            device.name
        )
        optimizer = torch.optim.SGD(adapted.parameters(), lr=0.05)
        for _ in range(4):
            optimizer.zero_grad()
            losses.append(adapted(tokens, labels=tokens).loss)
            losses[-1].backward()
            optimizer.step()
    assert losses[3] < losses[0] - 0.01
    torch.testing.assert_close(losses[4:], losses[:4], rtol=1e-4, atol=0)
    for is_safe in False, True:
        with pytest.raises(RuntimeError, match="cannot be written"):
            adapted.merge_adapter(safe_merge=is_safe)


@on_torch_devices
@pytest.mark.usefixtures("empty_compiler_caches")
def test_experts_compile_whole(device):
    experts = mtt.quantize_(random_model("gpt_oss"), "mxfp4").model.layers[0].mlp.to(device.name)
    compiled = torch.compile(
        experts, fullgraph=True, backend="inductor" if device.name == "cuda" else "aot_eager"
    )
    x = torch.randn(2, 5, 64, device=device.name)
    with torch.no_grad():
        torch.testing.assert_close(compiled(x), experts(x), rtol=1e-4, atol=1e-4)


@pytest.mark.gpu
def test_a_captured_mixture_follows_its_router(cuda):
    experts = mtt.quantize_(random_model("gpt_oss").bfloat16(), "mxfp4").model.layers[0].mlp.cuda()
    x, graph = torch.randn(2, 5, 64, dtype=torch.bfloat16, device="cuda"), torch.cuda.CUDAGraph()
    with torch.no_grad():
        experts(x)
        with torch.cuda.graph(graph):
            y, _ = experts(x)
        x.normal_()
        graph.replay()
        assert torch.equal(y, experts(x)[0])


@pytest.mark.hub
def test_a_real_model_is_quantized_loaded_and_speaks(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    folder = quantize_command(name, tmp_path / "packed", "--format", "nvfp4")
    model = mtt.from_pretrained(folder, dtype=torch.float32)
    assert len(packed_layers(model)) == 30 * 7
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    question = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt")
    tokens = model.generate(**prompt, max_new_tokens=10, do_sample=False)
    assert "Paris" in tokenizer.decode(tokens[0])
    dense = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    for key, weight in mt.load(folder).items():
        if isinstance(weight, mt.ScaledTensor):
            dense.get_parameter(key).data = torch.from_numpy(mt.dequantize(weight))
    assert_same_logits(model, dense, tokens.tolist())
