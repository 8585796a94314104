import builtins
import copy
import sys
from types import ModuleType

import pytest

import ttml
from ttml import runner
from ttml.device.runtime.context import current_device

PRELUDE = """import copy, pickle, threading, numpy as np, ttml, ttnn
x = ttml.autograd.Tensor.from_numpy(np.ones((1, 1, 32, 96), np.float32)); x.set_requires_grad(True)
ids = ttml.autograd.Tensor.from_numpy(np.zeros((1, 1, 1, 20), np.uint32), ttnn.Layout.ROW_MAJOR)
targets = ttml.autograd.Tensor.from_numpy(np.zeros((1, 32), np.uint32), ttnn.Layout.ROW_MAJOR)
layer = ttml.modules.LinearLayer(96, 32)
tokens = ttml.autograd.Tensor.from_numpy(np.zeros((1, 1, 1, 32), np.uint32), ttnn.Layout.ROW_MAJOR)
gpt = ttml.models.nanogpt.NanoGPT(ttml.models.nanogpt.NanoGPTConfig(block_size=64, n_embd=32, n_layer=1, n_head=1))
llama = ttml.models.llama.Llama(ttml.models.llama.LlamaConfig(num_hidden_layers=1))
pair = ttml.init.ones()([2, 1, 32, 32])
Own = type("Own", (ttml.autograd.Function,), {"forward": lambda ctx, x: x * x, "backward": lambda ctx, grad: grad})
spare, late = ttml.modules.LinearLayer(96, 32), ttml.modules.LinearLayer(96, 32)
adam = ttml.optimizers.AdamW(late.parameters(), ttml.optimizers.AdamWConfig.make(0.1, 0.9, 0.99, 1e-8, 0))
context = ttml.autograd.AutoContext.get_instance(); context.is_seeded = False
on = ttml.autograd.GradMode.ENABLED
"""
PORTABLE = [
    "adam.step(); ttml.ops.randn([1, 1, 32, 32], seed=1); ttml.init.kaiming_normal()([1, 1, 32, 32])",
    "for _ in range(8): spare(x).backward(False)",
    "(x * x + x - x * 2.0).backward(False)",
    "x.__div__(x).shape()[0], x.dtype(), x.get_value().shape[0], x.get_value() * 2.0",
    "y = x * x; y += x",
    "ttml.ops.unary.mean(ttml.ops.unary.gelu(layer(x))).to_numpy(ttnn.DataType.FLOAT32)",
    "ttml.ops.multi_head_utils.heads_creation(x, num_heads=1)",
    "from ttml.common.utils import no_grad; import ttml.modules.parameter",
    "layer.train(); layer.weight.tensor.shape(); dict(layer.named_parameters()); copy.deepcopy(layer)",
    "ttml.optimizers.SGD(layer.parameters(), ttml.optimizers.SGDConfig.make(0.1, 0, 0, 0, False)).step()",
    "shape_of_x = x.shape; shape_of_x(); getattr(ttml, 'softmax', None)",
    "ttml.ops.attention.scaled_dot_product_attention_composite(pair, pair, pair, pair)",
    "pickle.loads(pickle.dumps(layer))",
    "hasattr(ttml, 'softmax'), x * np.float32(2)",
    "llama(tokens, None), llama.forward(tokens, mask=None)",
    "ttml.common.config.TrainingConfig({}), ttml.common.data.CharTokenizer('a').encode('a')",
    "layers = ttml.modules.ModuleList([layer]); layers.append(layer); layers.insert(2, layer); layers.pop(0)",
    "ttnn.device.is_blackhole(), ttnn.experimental.nlp_concat_heads(x.get_value())",
]
NOT_PORTABLE = {
    "Own.apply(x)": "tt-train ignores Own.backward",
    "spare.mask = ttml.init.ones()([1, 1, 32, 32])": "tt-train trains the bare Tensor assigned to mask",
    "spare.bias.requires_grad = False": "setting requires_grad on a Parameter does nothing in tt-train",
    "late(x).backward(False); adam.step()": "LinearLayer/weight has missed steps",
    "for _ in range(32): spare(x).backward(False)": "tt-train adds gradients in bfloat16",
    "ttml.datasets.sft_collate_fn([{'input_ids': [1, 2], 'labels': [1, 2]}], 2, 0)": "learns to copy",
    "ttml.init.kaiming_normal()([1, 64, 3, 3])": "drops the leading ones",
    "ttml.ops.randn([1, 1, 32, 32])": "the same numbers in every run",
    "t = threading.Thread(target=lambda: context.set_gradient_mode(on)); t.start(); t.join()": (
        "shared by all threads"
    ),
    "ttml.softmax(x, -1)": "ttml.softmax is not in tt-train",
    "from ttml import no_grad": "ttml.no_grad is not in tt-train",
    "from ttml.autograd.checking import gradcheck": "ttml.autograd.checking is not in tt-train",
    "import ttml.device as card": "ttml.device is not in tt-train",
    "ttnn.dry_run": "ttnn.dry_run is not in tt-train",
    "ttml.modules.Sequential": "ttml.modules.Sequential is not in tt-train",
    "x / x": "`/` is not in tt-train",
    "2.0 * x": "`*` with the Tensor on the right is not in tt-train",
    "-x": "negation is not in tt-train",
    "x + 1": "`+`: tt-train has no form for (Tensor, int)",
    "x[0]": "indexing is not in tt-train",
    "x.sum()": "Tensor.sum is not in tt-train",
    "x.grad": "Tensor.grad is not in tt-train",
    "x.grad = None": "Tensor.grad is not in tt-train",
    "x.get_value().to_bytes()": "Tensor.to_bytes is not in tt-train",
    "x.shape(), x.dtype is None": "Tensor.dtype is a method in tt-train: write dtype()",
    "x.shape[0] + x.shape()[0]": "write shape()",
    "for n in 2, 4: ttml.ops.multi_head_utils.heads_creation(x, n)": "head size 16 is no multiple of 32",
    "x.shape[0]": "Tensor.shape is a method in tt-train: write shape()",
    "(x * x).backward()": "missing a required argument: 'retain_graph'",
    "ttml.ops.layernorm.layernorm(x, ttml.init.ones()([1, 1, 1, 96]), epsilon=0.1)": "keyword argument 'epsilon'",
    "ttml.ops.reshape.reshape(x, [-1, 32])": "a size cannot be -1",
    "ttml.ops.multi_head_utils.heads_creation(x, 2)": "head size 16 is no multiple of 32",
    "ttml.modules.Embedding(32, 32)(ids).backward(False)": "sequence length 20 is no multiple of 32",
    "ttml.models.nanogpt.multi_head_attention.MultiHeadAttention(96, 4)(x)": "head size 24 is no multiple of 32",
    "ttml.ops.loss.cross_entropy_loss(x, targets, ttml.ops.ReduceType.SUM)": "reduce must be MEAN or NONE",
    "layer(np.ones((1, 1, 32, 96), np.float32))": "tensor must be an autograd Tensor, not a numpy.ndarray",
    "ttml.ops.unary.relu(x.get_value())": "tensor must be an autograd Tensor",
    "llama(tokens)": "missing a required argument: 'mask'",
    "llama(tokens, None, last_only=True)": "keyword argument 'last_only'",
    "gpt(tokens)": "32 tokens must be padded to the block_size of 64",
    "ttml.ops.attention.scaled_dot_product_attention(pair, pair, pair, pair)": "the mask must be [1, 1, S, S]",
    "ttml.optimizers.create_optimizer({}, layer.parameters()).clip_and_step(1.0)": "clip_and_step is not in tt-train",
    "ttml.common.config.TrainingConfig('nanogpt.yaml')": "given a path, tt-train takes its defaults",
    "ttml.common.data.CharTokenizer('a').encode_array('a')": "CharTokenizer.encode_array is not in tt-train",
    "ttml.modules.ModuleList([layer]).insert(0, layer)": "inserts only at the end",
    "layer.to(ttnn.float32)": ".to is not in tt-train",
}


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    """What one strict run of all the lines says of each."""
    lines = [*PRELUDE.splitlines(), *PORTABLE, *NOT_PORTABLE]
    path = tmp_path_factory.mktemp("strict") / "script.py"
    path.write_text("\n".join(lines), "utf-8")
    outcome = runner.run(path, strict=True)
    assert outcome.status == 0
    assert {finding.file for finding in outcome.findings} == {str(path)}
    return {line: [each.message for each in outcome.findings if each.line == n] for n, line in enumerate(lines, 1)}


@pytest.mark.parametrize("line", [*PRELUDE.splitlines(), *PORTABLE])
def test_portable_lines_pass(reported, line):
    assert reported[line] == []


@pytest.mark.parametrize("line", NOT_PORTABLE)
def test_other_lines_are_reported_once(reported, line):
    (message,) = reported[line]
    assert NOT_PORTABLE[line] in message


def test_nothing_stays_patched(reported):
    def state():
        owners = [*ttml.Tensor.__mro__, *(each for name, each in sys.modules.items() if name.startswith("ttml"))]
        return builtins.__import__, [(type(each), copy.copy(dict(vars(each)))) for each in owners]

    before = state()
    with runner.strict():
        assert type(ttml) is not ModuleType
    assert state() == before


def test_the_cards_limits_are_found_through_any_face_and_without_source():
    lines = "x = ttml.ones(1, 2, 32, 24, requires_grad=True)\ny = attend(x, x, x)\nshape = y.shape[0]"
    with runner.strict() as findings:
        exec(lines, {"ttml": ttml, "attend": vars(ttml)["scaled_dot_product_attention"]})
    found = [(each.line, each.message) for each in findings if each.file == "<string>"]
    assert (2, "on the card, head size 24 is no multiple of 32") in found
    assert (3, "Tensor.shape is a method in tt-train: write shape()") in found


def test_the_cards_limits_belong_to_its_programs_under_any_name():
    table, ids = ttml.ones(8, 20, requires_grad=True), ttml.zeros(2, 7, dtype=ttml.int32)
    found = []
    with current_device.watching(lambda program, *_: found.extend(program.limits)):
        ttml.embedding(ids, table).sum().backward()
        ttml.ops.rope.rope(ttml.ones(1, 1, 32, 24), ttml.ops.rope.build_rope_params(32, 24))
    sizes = "a trained embedding's width 20", "a trained embedding's sequence length 7", "head size 24"
    assert found == [f"{each} is no multiple of 32" for each in sizes]
