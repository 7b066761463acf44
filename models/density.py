"""A log density written for Numba, with its own gradient, as one node of a PyMC graph."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from llvmlite import ir
from llvmlite.binding import add_symbol
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from forerun.models.packing import pack
from forerun.models.tensors import Tensor

type Density = Callable[..., float]

SIGNATURE = numba.float64(
    numba.float64[::1],
    numba.types.Array(numba.float64, 1, "C", readonly=True),
    numba.types.Array(numba.int32, 1, "C", readonly=True),
    numba.float64[::1],
)


def compiled_density(
    function: Density, parameters: Sequence[Tensor], data: Sequence[Any]
) -> Tensor:
    """The value of `function(parameters, floats, ints, gradient)`, which also fills the gradient.

    The parameters arrive as one vector, and the arrays in `data` as `packing.pack` leaves them.
    """
    floats, ints = pack(data)
    vector = pt.concatenate([pt.atleast_1d(parameter) for parameter in parameters])
    return _Density(function)(vector, pm.Data("floats", floats), pm.Data("ints", ints))[0]


class _Density(Op):  # type: ignore[misc]
    __props__ = ("function",)

    def __init__(self, function: Density):
        self.function = function

    def make_node(self, *inputs: Tensor) -> Any:
        return Apply(self, list(inputs), [pt.dscalar(), inputs[0].type()])

    def perform(self, node: Any, inputs: list[Any], outputs: list[Any]) -> None:
        outputs[0][0], outputs[1][0] = _link(self.function).from_python(*inputs)

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[True, False], [False, False], [False, False]]

    def pullback(
        self, inputs: list[Tensor], outputs: list[Tensor], cotangents: list[Tensor]
    ) -> list[Tensor]:
        return [cotangents[0] * outputs[1], DisconnectedType()(), DisconnectedType()()]


@register_funcify_and_cache_key(_Density)  # type: ignore[untyped-decorator]
def _for_numba(op: _Density, **_: Any) -> tuple[Any, str]:
    linked = _link(op.function)
    return numba_njit(linked.evaluate), linked.symbol


class _Linked:
    """A density as machine code behind a symbol.

    Called directly, it would be optimised afresh inside each of the wrappers that PyTensor and
    nutpie put around it, in every process.
    """

    def __init__(self, function: Density):
        self.code = numba.cfunc(SIGNATURE, cache=True, error_model="numpy")(function)
        self.symbol = symbol = f"{function.__module__}.{function.__name__}".replace(".", "_")
        add_symbol(symbol, self.code.address)

        def generate(context: Any, builder: Any, _: Any, arguments: list[Any]) -> Any:
            kind = ir.FunctionType(ir.DoubleType(), [argument.type for argument in arguments])
            return builder.call(get_or_insert_function(builder.module, kind, symbol), arguments)

        call = intrinsic(lambda context, vector, floats, ints, gradient: (SIGNATURE, generate))

        def evaluate(vector: Any, floats: Any, ints: Any) -> Any:
            gradient = np.zeros(len(vector))
            return np.asarray(call(np.ascontiguousarray(vector), floats, ints, gradient)), gradient

        self.evaluate = evaluate
        self.from_python = numba.njit(evaluate)


_link = cache(_Linked)
