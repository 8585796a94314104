"""The tasks in ttml, through its public names."""

import functools
import itertools
from collections.abc import Callable

import numpy as np

import ttml
from benchmarks import workloads
from benchmarks.contenders import Contender, Timed
from benchmarks.models import FUNCTIONAL, functional, in_ttml, pinn, research
from benchmarks.workloads import WORKLOADS, Workload
from ttml import Tensor, device, modules, optimizers

Loss = Callable[[Tensor, Tensor], Tensor]

CAPTURES = 5  # calls after the first, within which `ttml.compile` has a replay
DTYPES = {"float32": ttml.float32, "bfloat16": ttml.bfloat16}

device.engines.current()  # imports the engine now, as PyTorch's is, which keeps it out of the peak memory


def _table(shapes: dict[str, tuple[int, ...]], dtype: device.DataType) -> modules.ModuleBase:
    table = modules.ModuleBase()
    for name, shape in shapes.items():
        table.register_tensor(ttml.zeros(shape, dtype=dtype), name)
    return table


def _model_and_loss(workload: Workload, dtype: device.DataType) -> tuple[modules.ModuleBase, Loss]:
    size = workload.size
    if workload.model == "pinn":
        table = _table(pinn.parameter_shapes(), dtype)
        loss = functools.partial(pinn.loss, pinn.Spelling.like_torch(ttml, ttml), table.state_dict())
        return table, lambda points, _: loss(points.to(dtype))
    if size and workload.model == "research":
        table = _table(research.parameter_shapes(size), dtype)
        bias = ttml.tensor(research.causal_bias(size), dtype=dtype)
        return table, functools.partial(
            research.loss, research.Spelling.like_torch(ttml), size, table.state_dict(), bias
        )
    if text := FUNCTIONAL.get(workload.model):
        table, spelling = _table(text.parameter_shapes(workload), dtype), functional.Spelling.like_torch(ttml, ttml)
        logits = functools.partial(text.logits, spelling, workload, table.state_dict())
        return table, lambda inputs, targets: ttml.cross_entropy(logits(inputs).flatten(0, -2), targets.flatten())
    build = in_ttml.MODELS[workload.model]
    with ttml.init.skip():
        model = (build(size) if size else build()).to(dtype)
    if len(workload.image) == 1 or workload.model == "cnn":
        return model, lambda inputs, targets: ttml.cross_entropy(model(inputs), targets)
    return model, lambda inputs, targets: ttml.ops.loss.cross_entropy_loss(model(inputs), targets)


def _in_its_shapes(workload: Workload, batch: workloads.Batch) -> workloads.Batch:
    """tt-train's models take ids [B, 1, 1, S], and its loss takes targets of rank 2."""
    inputs, targets = batch
    if workload.model in ("gpt", "llama"):
        return inputs[:, None, None], targets
    return (inputs, targets[:, None]) if workload.model == "mlp" and inputs.ndim == 4 else batch


class Training:
    """Calling it takes a step and returns the loss."""

    def __init__(self, contender: Contender, workload: Workload) -> None:
        self.model, self.loss = _model_and_loss(workload, DTYPES[contender.precision])
        for name, parameter in self.model.named_parameters():
            parameter.set_value(device.from_numpy(workloads.first_weights(name, parameter.shape), parameter.dtype))
        trained = ttml.NamedParameters({k: each for k, each in self.model.parameters().items() if each.requires_grad})
        config = optimizers.AdamWConfig.make(
            workloads.LEARNING_RATE, *workloads.BETAS, workloads.EPSILON, workloads.WEIGHT_DECAY
        )
        self.optimizer = optimizers.AdamW(trained, config)
        self.batches = itertools.cycle([_in_its_shapes(workload, batch) for batch in workload.batches()])
        self.language = workload.size is not None
        self.take_step = ttml.compile(self._step) if contender.compiled else self._step
        self.captures_left = CAPTURES if contender.compiled else 0

    def __call__(self) -> float:
        loss = float(self.take_step(*map(Tensor.from_numpy, next(self.batches))).item())
        while self.captures_left:  # so that the first call does all the compiling, as the peers' does
            self.captures_left -= 1
            self.take_step(*map(Tensor.from_numpy, next(self.batches)))
        return loss

    def _step(self, inputs: Tensor, targets: Tensor) -> Tensor:
        loss = self.loss(inputs, targets)
        loss.backward()
        if self.language:
            self.optimizer.clip_and_step(workloads.MAX_GRAD_NORM)
        else:
            self.optimizer.step()
        self.optimizer.zero_grad()
        return loss


def train(contender: Contender, workload: str, scale: int = 1) -> Timed:
    return Training(contender, WORKLOADS[workload].scaled(scale))


def checkpoint(contender: Contender, workload: str, path: str, load: bool) -> Timed:
    training = Training(contender, WORKLOADS[workload])
    training()
    state = {"model_params": training.model.parameters(), "optimizer": training.optimizer}
    save = functools.partial(ttml.checkpointing.save_checkpoint, path, header={}, **state)
    save()
    return functools.partial(ttml.checkpointing.load_checkpoint, path, **state) if load else save


def matmul(contender: Contender, side: int) -> Timed:
    a, b = (ttml.tensor(each, dtype=DTYPES[contender.precision]) for each in np.random.rand(2, side, side))
    return lambda: (ttml.linear(a, b), device.synchronize_device())


def tiny_op(contender: Contender) -> Timed:
    a, b, upstream = (ttml.ones(4, 4, requires_grad=needed) for needed in (True, True, False))

    def run() -> None:
        (a * b).backward(gradient=upstream)
        a.grad = b.grad = None

    return run


def generate(contender: Contender, name: str) -> Timed:
    model, tokenizer = ttml.pretrained.load_pretrained(name, DTYPES[contender.precision])
    tokenizer.roles["eos_token_id"] = None
    return lambda: "".join(ttml.generation.generate(model, tokenizer, workloads.PROMPT, workloads.NEW_TOKENS, 0))
