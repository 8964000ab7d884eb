"""The gamma function and its relatives."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import scipy
import torch
from torch import Tensor

from dl4py.errors import ShapeError, UnsupportedError
from dl4py.graph import Trait, Type
from dl4py.graph.types import broadcast, same_dtype
from dl4py.ops.elementwise import POSITIVE, UNIT, unary
from dl4py.ops.record import Array, Primitive, Sample, Samples, distinct

lgamma = unary("lgamma", torch.lgamma, lambda x: scipy.special.gammaln(x), POSITIVE)
digamma = unary("digamma", torch.digamma, lambda x: scipy.special.digamma(x), POSITIVE)
erfinv = unary("erfinv", torch.erfinv, lambda x: scipy.special.erfinv(x), UNIT)
ndtri = unary("ndtri", torch.special.ndtri, lambda x: scipy.special.ndtri(x), (0.1, 0.9))
bessel_i0e = unary("bessel_i0e", torch.special.i0e, lambda x: scipy.special.i0e(x))
bessel_i1e = unary("bessel_i1e", torch.special.i1e, lambda x: scipy.special.i1e(x))


class _Refusal(torch.autograd.Function):
    """A zero that depends on a parameter, and refuses if the parameter's gradient is wanted."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, function: str) -> Tensor:
        ctx.function = function
        return x.new_zeros(())

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> None:
        raise UnsupportedError(
            f"{ctx.function} has a derivative only for its last input. "
            "Pass the others through stop_gradient"
        )


class _IncompleteBeta(torch.autograd.Function):
    """PyTorch has no kernel for it, so SciPy computes it on the host."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, x: Tensor) -> Tensor:
        ctx.save_for_backward(a, b, x)
        values = scipy.special.betainc(*(tensor.numpy(force=True) for tensor in (a, b, x)))
        return torch.as_tensor(values, dtype=x.dtype, device=x.device)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, None, Tensor]:
        a, b, x = ctx.saved_tensors
        log_beta = a.lgamma() + b.lgamma() - (a + b).lgamma()
        log_density = torch.xlogy(a - 1, x) + torch.special.xlog1py(b - 1, -x) - log_beta
        return None, None, gradients[0] * log_density.exp()


def _beta_by_series(a: Array, b: Array, x: Array) -> Any:
    return x**a / a * scipy.special.hyp2f1(a, 1 - b, a + 1, x) / scipy.special.beta(a, b)


class _Row(NamedTuple):
    kernel: Callable[..., Tensor]
    reference: Callable[..., Any]
    parameters: int = 1


_ROWS = {
    "igamma": _Row(torch.igamma, lambda a, x: scipy.special.gammainc(a, x)),
    "igammac": _Row(torch.igammac, lambda a, x: scipy.special.gammaincc(a, x)),
    "zeta": _Row(torch.special.zeta, lambda s, q: scipy.special.zeta(s, q)),
    "betainc": _Row(_IncompleteBeta.apply, _beta_by_series, parameters=2),
}


class Special(Primitive):
    """A function of parameters and then x, which broadcast. Only x has a derivative."""

    name: str

    traits = Trait.ROWWISE

    @property
    def label(self) -> str:
        return self.name

    def infer(self, *operands: Type) -> Type:
        if "float" not in (dtype := same_dtype(*operands)):
            raise ShapeError(f"expected floats, found {dtype}")
        return Type(dtype, broadcast(*(x.shape for x in operands)))

    def run(self, *operands: Tensor) -> Tensor:
        shape = broadcast(*(tuple(tensor.shape) for tensor in operands))
        *parameters, x = (
            tensor.double().expand(cast("tuple[int, ...]", shape)) for tensor in operands
        )
        result = _ROWS[self.name].kernel(*(tensor.detach() for tensor in parameters), x)
        for tensor in parameters:
            if tensor.requires_grad:
                result = result + _Refusal.apply(tensor, self.name)
        return result.to(operands[-1].dtype)

    def reference(self, *operands: Array) -> Any:
        return _ROWS[self.name].reference(*operands)

    @classmethod
    def samples(cls) -> Samples:
        x = distinct(2, 1, 5, low=0.2, high=0.9)
        parameters = distinct(3, 1, low=1.5, high=4), distinct(5, low=1.5, high=4)
        for name, row in _ROWS.items():
            count = row.parameters
            yield Sample(cls(name), *parameters[:count], x, constant=tuple(range(count)))
        yield Sample(cls("zeta"), [2], [3], rejected="expected floats")


igamma, igammac, zeta, betainc = map(Special, _ROWS)
