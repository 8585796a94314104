import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import ttml
from tests.autograd.support import leaf, raw, values
from ttml.autograd import AutoContext, Function
from ttml.models import memory_efficient_runner


def in_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result(30)


def test_overlapping_no_grad_blocks_leave_gradients_on(engine):
    entered, leave = [threading.Event() for _ in range(2)], [threading.Event() for _ in range(2)]
    x = leaf([1.0])

    @ttml.no_grad()
    def infer(number):
        entered[number].set()
        leave[number].wait(30)
        return (x * 2).requires_grad

    with ThreadPoolExecutor(2) as pool:
        running = []
        for number in range(2):
            running.append(pool.submit(infer, number))
            entered[number].wait(30)
        beside_them = (x * 2).requires_grad
        for number in range(2):  # the first in is the first out
            leave[number].set()
            assert running[number].result(30) is False
    assert beside_them and (x * 2).requires_grad


def test_reset_graph_frees_only_its_own_thread(engine):
    x = leaf([3.0])
    y = x * x
    in_thread(AutoContext.get_instance().reset_graph)
    y.backward()
    assert values(x.grad) == [6]


def test_a_running_backward_pass_belongs_to_its_thread(engine):
    x, other = leaf([1.0]), leaf([1.0])

    def add_and_read():
        other.add_grad(raw([5.0]))
        return other.grad

    class Waiting(Function):
        @staticmethod
        def forward(ctx, x):
            return x.get_value()

        @staticmethod
        def backward(ctx, grad):
            return in_thread(add_and_read)

    Waiting.apply(x).backward()
    assert values(x.grad) == values(other.grad) == [5]


def torch_checkpoint(function, x):
    from ttml.torch.utils.checkpoint import checkpoint

    return checkpoint(function, x, None)


@pytest.mark.parametrize("recompute", [memory_efficient_runner, torch_checkpoint])
def test_another_threads_draws_leave_a_recomputed_dropout_alone(engine, recompute):
    x, beside = leaf([1.0] * 256), []

    def block(x, mask):
        for _ in range(1 + len(beside)):
            beside.append(in_thread(lambda: ttml.rand(1).item()))
        return ttml.dropout(x, 0.5)

    y = recompute(block, x)
    y.sum().backward()
    assert values(x.grad) == values(y) and len(set(beside)) == 3
