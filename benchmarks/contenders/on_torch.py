"""The tasks in PyTorch: fused AdamW, its own attention, and `torch.compile` around the model and the loss."""

import functools
import itertools
from collections.abc import Callable

import torch
import torch._dynamo  # optimizers import it; importing it here keeps it out of the peak memory
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks import workloads
from benchmarks.contenders import Contender, Timed
from benchmarks.models import FUNCTIONAL, functional, in_torch, pinn, research
from benchmarks.workloads import WORKLOADS, Workload

Loss = Callable[[Tensor, Tensor], Tensor]

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "autocast": torch.float32}


def _table(shapes: dict[str, tuple[int, ...]], dtype: torch.dtype) -> nn.ParameterDict:
    return nn.ParameterDict({name: torch.empty(shape, dtype=dtype) for name, shape in shapes.items()})


def _classifying(logits: Callable[[Tensor], Tensor]) -> Loss:
    return lambda inputs, targets: F.cross_entropy(logits(inputs).flatten(0, -2), targets.flatten())


def _model_and_loss(workload: Workload, dtype: torch.dtype) -> tuple[nn.Module, Loss]:
    size = workload.size
    if workload.model == "pinn":
        table = _table(pinn.parameter_shapes(), dtype)
        loss = functools.partial(pinn.loss, pinn.Spelling.like_torch(torch, F), dict(table))
        return table, lambda points, _: loss(points)
    if size and workload.model == "research":
        table = _table(research.parameter_shapes(size), dtype)
        bias = torch.from_numpy(research.causal_bias(size)).to(dtype)
        return table, functools.partial(research.loss, research.Spelling.like_torch(torch), size, table, bias)
    if text := FUNCTIONAL.get(workload.model):
        table, spelling = _table(text.parameter_shapes(workload), dtype), functional.Spelling.like_torch(torch, F)
        return table, _classifying(functools.partial(text.logits, spelling, workload, dict(table)))
    kind = {"mlp": in_torch.MLP, "cnn": in_torch.CNN, "gpt": in_torch.GPT, "llama": in_torch.Llama}[workload.model]
    model = (kind(size) if size else kind()).to(dtype)
    return model, _classifying(model)


class Training:
    """Calling it takes a step and returns the loss."""

    def __init__(self, contender: Contender, workload: Workload) -> None:
        self.dtype = DTYPES[contender.precision]
        self.model, loss = _model_and_loss(workload, self.dtype)
        for name, parameter in self.model.named_parameters():
            parameter.data.copy_(torch.from_numpy(workloads.first_weights(name, parameter.shape)))
        if workload.model in ("cnn", "resnet"):
            self.model.to(memory_format=torch.channels_last)
        self.loss = torch.compile(loss) if contender.compiled else loss
        self.autocast = torch.autocast("cpu", torch.bfloat16, enabled=contender.precision == "autocast")
        self.trained = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.AdamW(
            self.trained,
            workloads.LEARNING_RATE,
            workloads.BETAS,
            workloads.EPSILON,
            workloads.WEIGHT_DECAY,
            fused=True,
        )
        self.batches = itertools.cycle(workload.batches())
        self.language = workload.size is not None

    def __call__(self) -> float:
        inputs, targets = map(torch.from_numpy, next(self.batches))
        with self.autocast:
            loss = self.loss(inputs.long() if self.language else inputs.to(self.dtype), targets.long())
        loss.backward()
        if self.language:
            nn.utils.clip_grad_norm_(self.trained, workloads.MAX_GRAD_NORM, foreach=True)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.item()


def train(contender: Contender, workload: str, scale: int = 1) -> Timed:
    return Training(contender, WORKLOADS[workload].scaled(scale))


def checkpoint(contender: Contender, workload: str, path: str, load: bool) -> Timed:
    training = Training(contender, WORKLOADS[workload])
    training()

    def save() -> None:
        torch.save((training.model.state_dict(), training.optimizer.state_dict()), path)

    def restore() -> None:
        weights, state = torch.load(path, weights_only=True)
        training.model.load_state_dict(weights)
        training.optimizer.load_state_dict(state)

    save()
    return restore if load else save


def matmul(contender: Contender, side: int) -> Timed:
    a, b = torch.rand(2, side, side, dtype=DTYPES[contender.precision])
    return lambda: F.linear(a, b)


def tiny_op(contender: Contender) -> Timed:
    a, b, upstream = (torch.ones(4, 4, requires_grad=needed) for needed in (True, True, False))

    def run() -> None:
        (a * b).backward(gradient=upstream)
        a.grad = b.grad = None

    return run


def generate(contender: Contender, name: str) -> Timed:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=DTYPES[contender.precision])
    model.generation_config.eos_token_id = None

    def run() -> object:
        prompt = tokenizer(workloads.PROMPT, return_tensors="pt")
        with torch.inference_mode():
            return tokenizer.decode(model.generate(**prompt, max_new_tokens=workloads.NEW_TOKENS, do_sample=False)[0])

    return run
