"""Second derivatives of whole models beside PyTorch's, in float32, and the order in which hooks run."""

import numpy as np
import pytest

import ttml
from tests.models.small import CONTEXT, VOCABULARY, gpt, loss_of, values
from tests.peers.test_models import assert_close_by_norm, roughened, torch_loss
from ttml.models import WeightTyingType

torch = pytest.importorskip("torch")


def test_a_gradient_penalty_on_a_convolutional_critic(engine, rng):
    shapes = [(6, 3, 12, 12), (8, 3, 3, 3), (8,), (16, 4, 3, 3), (16,), (16,), (1, 16)]
    arrays, found = [rng.normal(0, 0.5, shape).astype(np.float32) for shape in shapes], []
    for library, ops in (ttml, ttml), (torch, torch.nn.functional):
        images, *weights = (library.tensor(each, requires_grad=True) for each in arrays)
        first, bias, second, gain, shift, head = weights
        h = ops.max_pool2d(ops.leaky_relu(ops.conv2d(images, first, bias, padding=1), 0.2), 2)
        h = ops.batch_norm(ops.conv2d(h, second, stride=2, groups=2), None, None, gain, shift, training=True)
        scores = ops.linear(ops.avg_pool2d(ops.silu(h), 2).flatten(1), head)
        (slopes,) = library.autograd.grad(scores.sum(), images, create_graph=True)
        (scores.mean() + 10 * (slopes.flatten(1).norm(dim=1) - 1).square().mean()).backward()
        found.append([each.grad.numpy() for each in weights])
    for number, pair in enumerate(zip(*found, strict=True)):
        assert_close_by_norm(*pair, number)


def test_a_hessian_vector_product_of_nanogpt(engine, rng):
    from benchmarks.models.in_torch import GPT
    from benchmarks.workloads import Transformer

    model = roughened(gpt(weight_tying=WeightTyingType.Enabled))
    twin = GPT(Transformer(2, 3, 24, CONTEXT, VOCABULARY, norm_shifts=True))
    shapes = {name: each.shape for name, each in twin.state_dict().items()}
    twin.load_state_dict({name: torch.tensor(value).view(shapes[name]) for name, value in values(model).items()})
    vector = {name: rng.normal(size=each.shape).astype(np.float32) for name, each in twin.named_parameters()}

    def product(library, loss, parameters):
        weights = [parameters[name] for name in vector]
        along = [library.tensor(v).reshape(w.shape) for v, w in zip(vector.values(), weights, strict=True)]
        return library.autograd.grad(library.autograd.grad(loss, weights, create_graph=True), weights, along)

    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):  # the fused one has no second derivative
        theirs = product(torch, torch_loss(twin), dict(twin.named_parameters()))
    for name, one, other in zip(vector, product(ttml, loss_of(model), model.state_dict()), theirs, strict=True):
        assert_close_by_norm(one.numpy(), other.numpy(), name)


def test_hooks_run_in_pytorchs_order_with_its_arguments():
    def trace(library, base):
        class Pair(base):
            def forward(self, a, b):
                return a * b, a + b

        def noting(name):
            return lambda _, *groups: calls.append(
                (name, [[x if x is None else x.tolist() for x in g] for g in groups])
            )

        module, calls = Pair(), []
        for prepend in False, True:
            for kind in "forward_pre", "forward", "full_backward_pre", "full_backward":
                getattr(module, f"register_{kind}_hook")(noting((kind, prepend)), prepend=prepend)
        a = library.tensor([2.0], requires_grad=True)
        a.register_hook(lambda grad: calls.append(grad.tolist()))
        (module(a, library.tensor([3.0]))[0] * 5).backward()
        return calls

    assert trace(ttml, ttml.modules.AbstractModuleBase) == trace(torch, torch.nn.Module)
