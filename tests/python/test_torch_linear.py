"""Packed layers behave as modules do: they move, save, reload, train adapters, compile and are captured."""

import copy
import io
from dataclasses import replace

import numpy as np
import pytest

import microtile as mt
import operands
import oracle
from checks import assert_close, assert_equal, assert_same_scaled
from devices import Device, on_torch_devices

torch = pytest.importorskip("torch")
mtt = pytest.importorskip("microtile.torch")
nn = torch.nn
BF16, F32 = "bfloat16", "float32"

pytestmark = pytest.mark.usefixtures("empty_compiler_caches")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def mlp(device="cpu"):
    return nn.Sequential(nn.Linear(80, 48), nn.ReLU(), nn.Linear(48, 24, bias=False)).to(device)


def rounded(weight, format):
    """The oracle's rounding of a PyTorch tensor."""
    return torch.from_numpy(oracle.dequantize(oracle.quantize(weight.detach().cpu().numpy(), format))).to(
        weight
    )


def with_rounded_weights(model, format):
    model = copy.deepcopy(model)
    for layer in model[::2]:
        layer.weight.data = rounded(layer.weight, format)
    return model


@on_torch_devices
@pytest.mark.parametrize("format", mt.FORMATS)
def test_forward(device, rng, format):
    x, w, bias = (operands.random(rng, F32, shape) for shape in [(2, 5, 77), (24, 77), (24,)])
    layer = mtt.Linear.from_weight(device.put(w), device.put(bias), format=format)
    assert_same_scaled(device.get(layer.packed_weight), want := oracle.quantize(w, format))
    assert_close(device.get(layer(device.put(x))), oracle.gemm(x, want, bias))


@on_torch_devices
@pytest.mark.parametrize(
    ("format", "options", "recipe"),
    [
        ("mxfp8", {"input_rule": "rceil"}, {"rule": "rceil"}),
        ("nvfp4", {"input_scale": 0.01}, {"factor": 0.01}),
        ("nvfp4", {}, {}),
    ],
)
def test_quantized_inputs_pass_gradients_straight_through(device, rng, format, options, recipe):
    x, w = operands.random(rng, F32, (5, 64)), operands.random(rng, "mxfp4", (24, 64))
    layer = mtt.Linear.from_weight(device.put(w), input_format=format, **options)
    leaf = device.put(x).requires_grad_()
    y = layer(leaf)
    assert_close(device.get(y.detach()), oracle.gemm(oracle.quantize(x, layer.input_format, **recipe), w))
    y.sum().backward()
    assert_close(device.get(leaf.grad), np.ones((5, 24)) @ oracle.values(w))


def test_nvfp4_without_a_factor(rng):
    x, w = operands.grid(rng, F32, (3, 48)), operands.grid(rng, "nvfp4", (8, 48))
    assert_equal(mtt.Linear.from_weight(Device().put(w))(torch.from_numpy(x)), oracle.gemm(x, w))


def test_backward_keeps_neither_the_input_nor_a_dense_weight():
    layer, saved = mtt.Linear.from_weight(torch.randn(24, 64), format="mxfp4"), []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        layer(torch.randn(5, 64, requires_grad=True))
    assert [tensor.dtype for tensor in saved] == [torch.uint8, torch.uint8]


@on_torch_devices
def test_numpy_weights_in_any_layout_with_fused_factors(device, rng):
    parts = [
        operands.shifted(operands.random(rng, "nvfp4", (n, 48)), shift) for n, shift in [(8, 0), (24, 5)]
    ]
    fused = mt.concatenate([Device().put(part, layout="nvidia_128x4") for part in parts])
    x, bias = operands.random(rng, F32, (3, 48)), operands.random(rng, BF16, (32,))
    layer = mtt.Linear.from_weight(fused, bias, device=device.name)
    assert layer.bias.dtype == layer.weight.dtype == torch.bfloat16
    want = np.concatenate([oracle.gemm(x, part) for part in parts], 1) + oracle.values(bias)
    assert_close(device.get(layer(device.put(x))), want)


@on_torch_devices
@pytest.mark.parametrize(
    "cast",
    [nn.Module.half, nn.Module.bfloat16, lambda layer: layer.type(torch.float16)],
    ids=["half", "bf16", "type"],
)
def test_casts_and_moves_keep_every_bit(device, rng, cast):
    w = operands.shifted(operands.random(rng, "nvfp4", (24, 48)), -30)
    layer = mtt.Linear.from_weight(Device().put(w), torch.zeros(24), input_format="nvfp4", input_scale=1e-9)
    layer = cast(layer).to(device.name)
    assert layer.bias.dtype == layer.weight.dtype != torch.float32
    assert layer.input_scale.item() == np.float32(1e-9)
    assert_same_scaled(device.get(layer.packed_weight), w)


@pytest.mark.parametrize("format", ["mxfp6_e3m2", "nvfp4"])
def test_state_survives_every_way_of_saving(format):
    from safetensors.torch import load, save

    model, x = mtt.quantize_(mlp(), format), torch.randn(3, 80)
    factors = {"2.weight_global_scale"} if format == "nvfp4" else set()
    assert set(model[2:].state_dict()) == {f"2.weight_{format}", "2.weight_scales", *factors}
    pickled = io.BytesIO()
    torch.save(model, pickled)
    pickled.seek(0)
    reloaded = mtt.quantize_(mlp(), format)
    reloaded.load_state_dict(load(save(model.state_dict())))
    with torch.device("meta"):
        assigned = mtt.quantize_(mlp("meta"), format)
    assigned.load_state_dict(model.state_dict(), assign=True)
    for other in copy.deepcopy(model), torch.load(pickled, weights_only=False), reloaded, assigned:
        assert torch.equal(other(x), model(x))
        assert torch.equal(other[0].weight, model[0].weight)


def test_reloading_is_in_place_and_quantizes_dense_weights():
    model, newer, x = mtt.quantize_(mlp(), "nvfp4"), mlp(), torch.randn(3, 80)
    addresses = [tensor.data_ptr() for tensor in model.state_dict().values()]
    model.load_state_dict(newer.state_dict())
    assert [tensor.data_ptr() for tensor in model.state_dict().values()] == addresses
    torch.testing.assert_close(model(x), with_rounded_weights(newer, "nvfp4")(x))


def test_a_state_of_another_format_shape_or_type_is_refused():
    layer = mtt.Linear(63, 8, bias=False, format="mxfp4")
    with pytest.raises(RuntimeError, match=r"weight must have shape \(8, 63\), got \(8, 64\)"):
        layer.load_state_dict({"weight": torch.ones(8, 64)})
    layer = mtt.Linear(64, 8, format="mxfp8_e4m3")
    before = copy.deepcopy(layer.state_dict())
    with pytest.raises(RuntimeError, match="weight_mxfp8_e5m2"):
        layer.load_state_dict(
            mtt.Linear.from_weight(torch.ones(8, 64), torch.zeros(8), format="mxfp8_e5m2").state_dict()
        )
    torch.testing.assert_close(layer.state_dict(), before)
    layer = mtt.Linear(64, 8, format="nvfp4")
    with pytest.raises(RuntimeError, match=r"weight_global_scale must be torch\.float32"):
        layer.load_state_dict(layer.state_dict() | {"weight_global_scale": torch.ones(8).bfloat16()})


def test_the_dense_weight_can_be_read_but_not_written():
    w = torch.randn(8, 64)
    layer, want = mtt.Linear.from_weight(w, format="mxfp4"), rounded(w, "mxfp4")
    assert torch.equal(layer.weight.T * 1, want.T)
    assert layer.weight.tolist() == want.tolist()
    for write in [
        lambda: layer.weight.data.add_(1),
        lambda: layer.weight.detach()[0].zero_(),
        lambda: torch.add(w, w, out=layer.weight),
        lambda: setattr(layer.weight, "data", w),
        lambda: nn.init.normal_(layer.weight),
    ]:
        with pytest.raises(RuntimeError, match="cannot be written"):
            write()


def test_a_parent_that_reads_its_layers_weights():
    """PyTorch's own encoder passes them to a fused kernel."""
    dense = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True).eval()
    packed, x = mtt.quantize_(copy.deepcopy(dense), "mxfp4"), torch.randn(2, 5, 32)
    for layer in dense.linear1, dense.linear2:
        layer.weight.data = rounded(layer.weight, "mxfp4")
    with torch.no_grad():
        torch.testing.assert_close(packed(x), dense(x))


def test_a_layer_follows_its_buffers_and_lets_go_of_old_ones():
    from torch.multiprocessing.reductions import StorageWeakRef

    layer, other = (mtt.Linear.from_weight(torch.randn(8, 64), format="nvfp4") for _ in range(2))
    x = torch.randn(3, 64)
    before, old = layer(x), StorageWeakRef(layer.weight_nvfp4.untyped_storage())
    assert torch.equal(torch.func.functional_call(layer, other.state_dict(), x), other(x))
    layer.weight_global_scale = 2 * layer.weight_global_scale
    assert torch.equal(layer(x), 2 * before)
    layer.load_state_dict(other.state_dict(), assign=True)
    assert old.expired()
    assert torch.equal(layer(x), other(x))


def test_tracers_and_transforms_see_the_product():
    from torch.fx.experimental.proxy_tensor import make_fx

    layer, x = mtt.Linear.from_weight(torch.randn(8, 64), format="mxfp4"), torch.randn(3, 64)
    for other in make_fx(layer)(x * 0), torch.vmap(layer):
        torch.testing.assert_close(other(x), layer(x))
    assert layer.to("meta")(x.to("meta")).shape == (3, 8)


def test_autocast():
    layer, x = mtt.Linear.from_weight(torch.randn(8, 64), torch.randn(8), format="mxfp4"), torch.randn(3, 64)
    with torch.autocast("cpu", torch.bfloat16):
        y = layer(x)
    assert y.dtype == torch.bfloat16
    assert torch.equal(y, layer(x.bfloat16()))


def test_quantize_chooses_layers_by_name():
    shared = nn.Linear(32, 32)
    layers = {name: nn.Linear(32, 32) for name in ("lm_head", "gate", "gate_proj", "up_proj")}
    model = nn.ModuleDict({"block": nn.ModuleDict(layers), "first": shared, "again": shared})
    mtt.quantize_(model, "mxfp8", only=["*_proj", "lm_head"], ignore="gate*")
    mtt.quantize_(model, "nvfp4")
    formats = {name: getattr(layer, "format", None) for name, layer in model["block"].items()}
    assert formats == {"lm_head": "mxfp8_e4m3", "gate": None, "gate_proj": "nvfp4", "up_proj": "mxfp8_e4m3"}
    assert model["first"] is model["again"]
    assert model["first"].bias is shared.bias
    with pytest.raises(ValueError, match="no dense linear layer"):
        mtt.quantize_(model, "nvfp4", only="block")


def test_patterns_take_whole_branches_and_must_match():
    model = nn.ModuleDict({"visual": mlp(), "text": mlp()})
    with pytest.raises(ValueError, match="ignore 'vision' matches no"):
        mtt.quantize_(model, "mxfp4", ignore="vision")
    mtt.quantize_(model, "mxfp4", ignore="visual")
    assert [name for name, layer in model.named_modules() if isinstance(layer, mtt.Linear)] == [
        "text.0",
        "text.2",
    ]


def test_misuse():
    w = mt.quantize(torch.ones(8, 64), "mxfp8")
    for message, call in [
        ("fp4", lambda: mtt.Linear(64, 8, format="fp4")),
        ("must not be negative", lambda: mtt.Linear(-1, 8, format="mxfp4")),
        ("rule", lambda: mtt.Linear(64, 8, format="nvfp4", rule="even")),
        ("need an input_format", lambda: mtt.Linear.from_weight(w, input_scale=1.0)),
        ("precision", lambda: mtt.Linear.from_weight(w, precision="best")),
        ("weight must be mxfp4", lambda: mtt.Linear.from_weight(w, format="mxfp4")),
        ("along the last axis", lambda: mtt.Linear.from_weight(w.T)),
        (r"bias must have shape \[8\]", lambda: mtt.Linear.from_weight(w, torch.ones(7))),
        (r"must be \[E, N, K\]", lambda: mtt.GroupedLinear.from_weight(w)),
        ("K = 32", lambda: mtt.Linear.from_weight(w)(torch.ones(32))),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@on_torch_devices
def test_grouped_linear(device, rng):
    w = replace(operands.random(rng, "nvfp4", (3, 24, 48)), factor=np.float32([[1], [0.25], [3]]) / 448)
    x, bias = operands.random(rng, F32, (7, 48)), operands.random(rng, F32, (3, 24))
    layer = mtt.GroupedLinear(3, 48, 24, device=device.name, format="nvfp4")
    layer.load_state_dict({"weight": device.put(w), "bias": device.put(bias)})
    with torch.no_grad():
        y = layer(device.put(x), device.put(np.int32([2, 2, 7])))
    every = oracle.gemm(x, w) + bias[:, None]
    assert_close(device.get(y), np.concatenate([every[0, :2], every[2, 2:]]))


@on_torch_devices
def test_compiled_forward_and_backward(device):
    dense = mlp(device.name)
    model, dense = mtt.quantize_(copy.deepcopy(dense), "nvfp4"), with_rounded_weights(dense, "nvfp4")
    # On the CPU, the default backend would spend half a minute on the ReLU's C++.
    backend = "inductor" if device.name == "cuda" else "aot_eager"
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    for m in 1, 7, 129:
        x = torch.randn(m, 80, device=device.name, requires_grad=True)
        got, want = compiled(x), dense(x)
        torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)
        gradients = (
            torch.autograd.grad(y.square().sum(), [x, net[0].bias])
            for y, net in [(got, model), (want, dense)]
        )
        torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


def test_export():
    model, x = mtt.quantize_(mlp(), "nvfp4", input_format="mxfp8"), torch.randn(7, 80)
    file = io.BytesIO()
    torch.export.save(torch.export.export(model, (x[:3],), dynamic_shapes=[{0: torch.export.Dim("m")}]), file)
    assert torch.equal(torch.export.load(file).module()(x), model(x))


@pytest.mark.gpu
@pytest.mark.parametrize("inputs", [None, "nvfp4"])
def test_a_cuda_graph_follows_inputs_and_reloaded_weights(cuda, inputs):
    model, newer = (mtt.quantize_(mlp("cuda").bfloat16(), "nvfp4", input_format=inputs) for _ in range(2))
    x = torch.randn(7, 80, dtype=torch.bfloat16, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad(), torch.cuda.graph(graph):
        y = model(x)
    x.normal_()
    model.load_state_dict(newer.state_dict())
    graph.replay()
    assert torch.equal(y, newer(x))


@pytest.mark.gpu
def test_the_compilers_own_cuda_graphs(cuda, rng):
    w = operands.grid(rng, "mxfp4", (256, 7168))
    compiled = torch.compile(mtt.Linear.from_weight(cuda.put(w)), fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        x = operands.grid(rng, BF16, (7, 7168))
        assert_equal(cuda.get(compiled(cuda.put(x))), oracle.cast(oracle.gemm(x, w), BF16))
