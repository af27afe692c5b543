"""Column- and row-parallel layers."""

from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

import operands
import oracle
from checks import assert_equal
from devices import Device, TorchDevice
from test_processes import finish, start

torch = pytest.importorskip("torch")
mtt = pytest.importorskip("microtile.torch")


def test_shards_tile_an_axis_in_whole_blocks(rng):
    for size, ranks, multiple in rng.integers([0, 1, 1], [3000, 17, 130], (300, 3)).tolist():
        shards = [mtt.shard(size, rank, ranks, multiple=multiple) for rank in range(ranks)]
        assert [index for part in shards for index in range(size)[part]] == list(range(size))
        assert all(part.stop % multiple == 0 or part.stop == size for part in shards)
        assert np.ptp([oracle.ceildiv(part.stop - part.start, multiple) for part in shards]) <= 1


@pytest.mark.parametrize("format", ["mxfp4", "mxfp6_e2m3", "nvfp4"])
def test_1856_columns_eight_ways(rng, format, monkeypatch):
    """1856 / 8 is 232, which is inside a block. Each rank's sum is taken here in turn."""
    x, w = operands.grid(rng, "float32", (3, 1856)), operands.grid(rng, format, (40, 1856))
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda group: 8)
    total, widths = 0, []
    for rank in range(8):
        monkeypatch.setattr(torch.distributed, "get_rank", lambda group, rank=rank: rank)
        layer = mtt.RowParallelLinear(TorchDevice("cpu").put(w))
        total += layer.local(torch.from_numpy(x)[:, layer.shard])
        widths.append(layer.local.in_features)
        assert all(part.untyped_storage().nbytes() == part.nbytes for part in layer.buffers())
    assert widths == [256] * 2 + [224] * 6
    assert_equal(total, oracle.gemm(x, w))
    with pytest.raises(ValueError, match=f"{format}'s block of"):
        mtt.RowParallelLinear(Device().put(w), multiple=8)


def test_two_processes(tmp_path):
    script = f"""
        import sys
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        from test_torch_parallel import run_rank
    """
    store = str(tmp_path / "store")
    ranks = [start(script, f"run_rank({rank}, {store!r})", GLOO_SOCKET_IFNAME="lo") for rank in range(2)]
    try:
        assert [finish(process) for process in ranks] == ["checked\n"] * 2
    finally:
        for process in ranks:
            process.kill()


def run_rank(rank, store):
    timeout = timedelta(seconds=100)
    torch.distributed.init_process_group("gloo", f"file://{store}", timeout, world_size=2, rank=rank)
    rng = np.random.default_rng(0)
    # Even shards; uneven ones, with a partial block; and none at all for the second rank.
    for format, hidden in ("mxfp4", 1856), ("nvfp4", 75), ("mxfp8_e4m3", 20):
        up, down = operands.random(rng, format, (hidden, 64)), operands.random(rng, format, (24, hidden))
        biases = [
            torch.from_numpy(operands.random(rng, "float32", (n,))).requires_grad_() for n in (hidden, 24)
        ]
        x = torch.from_numpy(operands.random(rng, "float32", (2, 3, 64))).requires_grad_()
        want = x.double()
        for weight, bias in zip((up, down), biases, strict=True):
            want = (want @ torch.from_numpy(oracle.values(weight)).T + bias).relu()
        x_grad, up_grad, down_grad = torch.autograd.grad(want.square().sum(), [x, *biases])
        for is_whole in False, True:
            column = mtt.ColumnParallelLinear(
                Device().put(up, layout="nvidia_128x4"), biases[0], gather_output=is_whole
            )
            row = mtt.RowParallelLinear(TorchDevice("cpu").put(down), biases[1], split_input=is_whole)
            model = torch.nn.Sequential(column, torch.nn.ReLU(), row, torch.nn.ReLU())
            if format == "nvfp4":
                model = torch.compile(model, fullgraph=True, backend="aot_eager")
            y = model(x)
            gradients = torch.autograd.grad(y.square().sum(), [x, column.local.bias, row.bias])
            for got, expected in zip(
                (y, *gradients), (want.float(), x_grad, up_grad[column.shard], down_grad), strict=True
            ):
                assert got.shape == expected.shape
                assert (got - expected).norm() <= 1e-5 * expected.norm()
    torch.distributed.destroy_process_group()
    print("checked")
