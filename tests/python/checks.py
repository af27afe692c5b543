"""Comparisons whose failures say, in one line, where a result is wrong and by how much."""

import numpy as np

import oracle

__tracebackhide__ = True


def _spans(indices, limit=6):
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    text = ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs[:limit])
    return text if len(runs) <= limit else f"{text},..,{indices[-1]} ({len(indices)} in all)"


def _locate(wrong, got, want):
    names = ["batches"] * wrong.ndim + ["rows", "columns"]
    positions = np.nonzero(wrong)
    places = [
        f"{name} {_spans(np.unique(at))}" for name, at in zip(names[-wrong.ndim :], positions, strict=True)
    ]
    samples = []
    for index in np.unique(np.linspace(0, len(positions[0]) - 1, 3).astype(int)):
        at = tuple(int(axis[index]) for axis in positions)
        samples.append(f"{list(at)} is {float(got[at]):.9g}, not {float(want[at]):.9g}")
    kinds = f"{np.isnan(got[wrong]).sum()} NaN, {(got[wrong] == 0).sum()} zero"
    return f"{wrong.sum()} of {list(wrong.shape)} wrong ({kinds}): {'; '.join(places + samples)}"


def _require_shape(got, want, what):
    if got.shape != want.shape:
        raise AssertionError(f"{what}: shape {got.shape}, not {want.shape}")


def assert_none(wrong, got, want, what="result"):
    if wrong.any():
        raise AssertionError(f"{what}: {_locate(*np.atleast_1d(wrong, got, want))}")


def assert_equal(got, want, what="result"):
    """Equal as numbers, with NaN equal to NaN."""
    got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
    _require_shape(got, want, what)
    assert_none((got != want) & ~(np.isnan(got) & np.isnan(want)), got, want, what)


def assert_same_bits(got, want, what="result"):
    """Equal in type and in the sign of zero too."""
    if got.dtype != want.dtype:
        raise AssertionError(f"{what}: type {got.dtype}, not {want.dtype}")
    assert_equal(got, want, what)
    assert_none((got == 0) & (np.signbit(got) != np.signbit(want)), got, want, f"{what}, signs of zeros")


def assert_close(got, want, precision="high", what="result"):
    """Each row's relative L2 error is under the precision's bound, and NaN and Inf are where expected."""
    bound = oracle.ERROR_BOUNDS[precision]
    got = np.asarray(got, np.float64)
    _require_shape(got, want, what)
    finite = np.isfinite(want)
    assert_equal(np.where(finite, 0, got), np.where(finite, 0, want), f"{what}, NaN and Inf")
    got, want = np.where(finite, got, 0), np.where(finite, want, 0)
    error = np.nan_to_num(np.abs(got - want), nan=np.inf, posinf=np.inf)
    error_norm, norm = (np.linalg.norm(x, axis=-1, keepdims=True) for x in (error, want))
    bad_rows = error_norm > bound * norm
    if bad_rows.any():
        with np.errstate(divide="ignore"):
            worst = (error_norm[bad_rows] / norm[bad_rows]).max()
        over_its_share = error >= bound * norm / np.sqrt(want.shape[-1])
        wrong = bad_rows & over_its_share & (error > 0)
        assert_none(wrong, got, want, f"{what}, row error {worst:.2e} over {bound:.0e}")


def assert_same_scaled(got, want, what="result"):
    """Two `oracle.Scaled` hold the same bytes. The codes under a NaN scale mean nothing."""
    if got.format != want.format:
        raise AssertionError(f"{what}: format {got.format}, not {want.format}")
    _require_shape(got, want, what)
    factors = (np.broadcast_to(1 if q.factor is None else q.factor, want.shape[:-1]) for q in (got, want))
    assert_equal(*factors, f"{what}, tensor factor")
    assert_equal(got.scales, want.scales, f"{what}, scales")
    format = oracle.FORMATS[want.format]
    ignored = np.repeat(np.isnan(format.scale_values[want.scales]), format.block, axis=-1)[
        ..., : want.shape[-1]
    ]
    assert_equal(np.where(ignored, want.codes, got.codes), want.codes, f"{what}, codes")
