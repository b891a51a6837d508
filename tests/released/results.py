"""A result in a form that JSON can hold and `==` can compare."""

import hashlib

import numpy as np

import qkern


def fingerprint(result):
    if isinstance(result, tuple):
        return "; ".join(map(fingerprint, result))
    if isinstance(result, qkern.QTensor):
        scale, zero_point = (np.asarray(v).tolist() for v in (result.scale, result.zero_point))
        return f"{fingerprint(result.codes)} {scale=} {zero_point=} axis={result.axis}"
    data = result.astype(result.dtype.newbyteorder("<")).tobytes()
    layout = [int(i) for i in np.argsort(result.strides)[::-1] if result.shape[i] > 1]
    return f"{result.dtype} {result.shape} {layout=} {hashlib.sha256(data).hexdigest()[:16]}"
