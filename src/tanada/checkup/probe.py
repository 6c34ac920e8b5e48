"""Computes with one framework on the device that this process was given, and says what it finds as lines of JSON.

It runs as a program, since a wrong build can abort the interpreter.
"""

from __future__ import annotations

import importlib
import importlib.metadata
import json
import sys
from typing import Any

from tanada.devices import frameworks
from tanada.devices.current import device

MARK = "tanada-probe "
_SIZE = 64


def _say(**facts: Any) -> None:
    print(f"\n{MARK}{json.dumps(facts)}", flush=True)


def _torch(torch: Any) -> float:
    _say(**{name: getattr(torch.version, name, None) for name in frameworks.TORCH_BUILDS.values()})
    _say(kernels=torch.cuda.get_arch_list())
    ones = torch.ones(1, 1, _SIZE, _SIZE, device=device().torch)
    # A convolution goes through another library than a product does.
    return float(torch.nn.functional.conv2d(ones @ ones, ones[..., :1, :1]).sum())


def _tensorflow(tensorflow: Any) -> float:
    with tensorflow.device(device().tensorflow):
        ones = tensorflow.ones((_SIZE, _SIZE))
        return float(tensorflow.reduce_sum(tensorflow.matmul(ones, ones)))


def _onnxruntime(onnxruntime: Any) -> float:
    import numpy

    ones = numpy.ones((_SIZE, _SIZE), "float32")
    return float(device().onnx_session(squaring_model()).run(None, {"x": ones})[0].sum())


def squaring_model() -> bytes:
    """y = MatMul(x, x) as ONNX, spelled out so that the onnx package is not needed."""

    def field(number: int, *parts: bytes) -> bytes:
        return bytes([number << 3 | 2, sum(map(len, parts))]) + b"".join(parts)

    floats = field(2, field(1, b"\x08\x01"))
    node = field(1, field(1, b"x"), field(1, b"x"), field(2, b"y"), field(4, b"MatMul"))
    graph = field(7, node, field(2, b"probe"), field(11, field(1, b"x"), floats), field(12, field(1, b"y"), floats))
    return b"\x08\x07" + graph + field(8, b"\x10\x0d")  # IR version 7, operator set 13


def main() -> None:
    if len(sys.argv) == 1:
        names = {str(each.name).lower().replace("_", "-") for each in importlib.metadata.distributions()}
        _say(frameworks=frameworks.installed(), packages=sorted(names), python=sys.version.split()[0])
        return
    try:
        module = importlib.import_module(sys.argv[1])
        _say(version=str(module.__version__))
        total = {"torch": _torch, "tensorflow": _tensorflow, "onnxruntime": _onnxruntime}[sys.argv[1]](module)
        _say(error=None if total == _SIZE**3 else f"A matrix product gave {total} for {_SIZE**3}.")
    except Exception as error:
        _say(error=str(error).strip().partition("\n")[0].partition(" `tanada doctor`")[0] or type(error).__name__)
