"""The oracle against other implementations, and the checks against wrong results."""

import numpy as np
import pytest

import golden
import operands
import oracle
from checks import assert_close, assert_equal, assert_same_bits, assert_same_scaled
from devices import Device, Guarded


@pytest.mark.parametrize("name", oracle.ELEMENTS)
def test_elements_match_ml_dtypes(vectors, name):
    element, recorded = oracle.ELEMENTS[name], vectors("elements")
    assert_same_bits(element.values.astype(np.float32), recorded[f"{name}.decode"])
    assert_equal(element.encode(recorded[f"{name}.encode_input"]), recorded[f"{name}.encode_codes"])


def test_scale_values_match_ml_dtypes(vectors):
    assert_equal(oracle.E8M0, vectors("elements")["e8m0.decode"])


@pytest.mark.parametrize(
    ("file", "format", "options"), golden.RECIPES, ids=[row[0] for row in golden.RECIPES]
)
def test_recipes_match_their_authors(vectors, file, format, options):
    for name, x, q, decoded in golden.cases(vectors, file, format):
        assert_same_scaled(
            oracle.quantize(x, format, options.get("rule", "floor"), options.get("global_scale")), q, name
        )
        assert_same_bits(oracle.dequantize(q), decoded, name)


@pytest.mark.parametrize("case", range(4))
def test_swizzle_matches_torchao(vectors, case):
    recorded = vectors("swizzle_128x4")
    assert_equal(
        oracle.arrange(recorded[f"case{case}.scales"], "nvidia_128x4"), recorded[f"case{case}.swizzled"]
    )


def test_codes_are_packed_from_the_low_bit_up():
    assert oracle.pack(np.uint8([1, 2, 3]), 4).tolist() == [0x21, 0x03]
    assert oracle.pack(np.uint8([1, 2, 3, 63]), 6).tobytes() == (
        1 + (2 << 6) + (3 << 12) + (63 << 18)
    ).to_bytes(3, "little")


@pytest.mark.parametrize("type", oracle.TYPES)
def test_every_type_holds_the_grid_exactly(type):
    elements = np.resize(oracle.ELEMENTS["e2m1"].values, (3, 40))
    exponents = np.array([[-1], [0], [1]])
    assert_equal(oracle.values(operands.exactly(type, elements, exponents)), elements * 2.0**exponents)


@pytest.mark.parametrize("fault", [np.nan, np.inf, 1.01e-30])
def test_one_bad_element_in_a_small_row_is_found(fault):
    want = np.ones((8, 100))
    want[5] = 1e-30
    got = want.copy()
    got[5, 70] = fault
    for check in (assert_close, assert_equal):
        with pytest.raises(AssertionError, match=r"1 of \[8, 100\] wrong.*rows 5; columns 70"):
            check(got, want)


def test_a_missing_nan_is_found():
    with pytest.raises(AssertionError, match="NaN and Inf"):
        assert_close(np.ones((1, 2)), np.array([[1, np.nan]]))


@pytest.mark.parametrize(("pitched", "place"), [(False, r"\[3, 0\]"), (True, r"\[2, 5\]")])
def test_a_write_past_the_last_element_is_found(pitched, place):
    out = Guarded(Device(), (3, 5), np.float32, pitched=pitched)
    np.lib.stride_tricks.as_strided(out.array, (3, 6), out.array.strides)[2, 5] = np.nan
    with pytest.raises(AssertionError, match=f"1 guards written.*{place}"):
        out.read()
