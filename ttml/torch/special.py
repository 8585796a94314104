"""`torch.special`."""

import math

import ttml
from ttml import Tensor
from ttml.torch._functions import logit as logit
from ttml.torch._names import lacking

__getattr__ = lacking(__name__)

erf, erfc, erfinv, exp2, expm1, log1p = ttml.erf, ttml.erfc, ttml.erfinv, ttml.exp2, ttml.expm1, ttml.log1p
expit, gammaln, digamma, psi, xlogy = ttml.sigmoid, ttml.lgamma, ttml.digamma, ttml.digamma, ttml.xlogy
logsumexp, softmax, log_softmax = ttml.logsumexp, ttml.softmax, ttml.log_softmax


def entr(input: Tensor) -> Tensor:
    return ttml.where(input < 0, -math.inf, -xlogy(input, input))


def ndtr(input: Tensor) -> Tensor:
    return 0.5 * erfc(input * -math.sqrt(0.5))


def ndtri(input: Tensor) -> Tensor:
    return erfinv(2 * input - 1) * math.sqrt(2)


def sinc(input: Tensor) -> Tensor:
    angle = ttml.where(input == 0, 1.0, input * math.pi)
    return ttml.where(input == 0, 1.0, ttml.sin(angle) / angle)
