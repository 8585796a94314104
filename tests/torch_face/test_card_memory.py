import subprocess
import sys

LOOPS = """
import ttml.torch as torch
from ttml import device

model, x = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU(), torch.nn.Linear(8, 4)), torch.ones(2, 8)


def in_use():
    return device.get_memory_view().total_bytes_allocated_per_bank


def evaluate_without_no_grad():
    model(x).argmax(1).tolist()


def log_a_metric():
    model.zero_grad()
    logits = model(x)
    logits.sum().backward()
    logits.softmax(1).mean().item()


def retain_the_graph():
    model(x).sum().backward(retain_graph=True)


def take_one_gradient():
    torch.autograd.grad(model(x).sum(), model[2].bias)


with device.configure(card="n150"):
    for turn in (evaluate_without_no_grad, log_a_metric, retain_the_graph, take_one_gradient):
        sizes = [(turn(), in_use())[1] for _ in range(4)]
        assert sizes[1] == sizes[3], (turn.__name__, sizes)
    before, logits = in_use(), model(x)
    assert in_use() - before == 3 * 2 * 2048, "a live graph holds its three results, each one float32 tile"
"""


def test_a_pytorch_loop_leaves_nothing_on_a_named_card():
    """In a process of its own, since it is the import that tells the card."""
    subprocess.run([sys.executable, "-c", LOOPS], check=True, timeout=120)
