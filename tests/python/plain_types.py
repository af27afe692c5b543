"""The types that a plain tile or array can have, and the rounding of a copy into each, in NumPy alone."""

import ml_dtypes
import numpy as np

from oracle import DENSE, ELEMENTS

FP8 = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
REALS = DENSE | FP8
INTEGERS = {"int8": np.int8, "uint8": np.uint8, "int16": np.int16, "int32": np.int32}
PLAIN = REALS | INTEGERS


def convert(values, dtype):
    """Rounds float64 to the nearest value of a type, ties to even. FP8 and integers saturate."""
    values = np.asarray(values, np.float64)
    if dtype in INTEGERS:
        limits = np.iinfo(INTEGERS[dtype])
        return np.clip(np.rint(values), limits.min, limits.max)
    if dtype in FP8:
        element = ELEMENTS[dtype]
        return np.where(np.isnan(values), np.nan, element.values[element.encode(values)])
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(np.float32).astype(DENSE[dtype]).astype(np.float64)
