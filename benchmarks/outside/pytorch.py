"""Public PyTorch programs, for `ttml run --torch`. They need torchvision, einops, tensorboard, gymnasium, matplotlib
and tiktoken."""

import re
import shlex
import struct
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.outside import generated
from benchmarks.outside.program import TTML_RUN, Program, as_script

HERE = Path(__file__).parent
STEPS, TOLERANCE = 20, 1e-3
NUMBER = r"(-?\d+\.\d+(?:e-?\d+)?)"

NANOGPT = (
    "train.py config/train_shakespeare_char.py --device=cpu --block_size=64 --batch_size=12 --n_layer=4 --n_head=4 "
    "--n_embd=128 --eval_iters=2 --eval_interval=10 --log_interval=1 --always_save_checkpoint=True --dropout=0.0"
)
CIFAR_MODELS = """LeNet() VGG('VGG11') ResNet18() PreActResNet18() GoogLeNet() densenet_cifar() ResNeXt29_2x64d()
MobileNet() MobileNetV2() DPN26() ShuffleNetG2() SENet18() ShuffleNetV2(1) EfficientNetB0() RegNetX_200MF() PNASNetA()
SimpleDLA() DLA()"""
TWO_LAYER_NETS = """autograd/two_layer_net_autograd autograd/two_layer_net_custom_function nn/two_layer_net_nn
nn/two_layer_net_module nn/two_layer_net_optim nn/dynamic_net"""


class Cost(NamedTuple):
    start_up: float  # seconds
    step: float  # seconds
    memory: float  # bytes at the peak


@dataclass(frozen=True)
class TorchProgram(Program):
    options: tuple[str, ...] = ("--torch",)
    trains_in: int = 0  # which of its commands trains
    passes: int = 1  # backward passes in a step
    mark: str = "Tensor.backward"  # the method whose calls are counted as those passes, when it is timed

    def _training_under(self, tool: str, *arguments: object) -> str:
        """The command that trains, as an argument of a script in this folder."""
        training = re.sub(r"\.ipynb$", "_cells.py", self.commands[self.trains_in])
        return f"{shlex.join([str(HERE / tool), *map(str, arguments)])} {training}"

    def cost(self, root: Path, launcher: list[str], variables: Mapping[str, str], patience: float) -> Cost | None:
        """None if it stops before enough steps are timed."""
        replace(self, commands=self.commands[: self.trains_in]).run(root, launcher, variables, patience)
        timed = replace(self, commands=[self._training_under("stopwatch.py", time.time(), self.mark, self.passes)])
        found = re.search(r"^stopwatch (.*)", timed.run(root, launcher, variables, patience).output, re.MULTILINE)
        return found and Cost(*map(float, found[1].split()))

    def agreement(self, root: Path, variables: Mapping[str, str], patience: float) -> tuple[str, str]:
        """A verdict and a note: whether, from the same weights and batches, the first losses are PyTorch's.

        They must be within `TOLERANCE`, or as close as PyTorch is to itself without oneDNN. The note also says how
        far each is from PyTorch in float64, which has no part in the verdict.
        """
        tape = root / "lockstep.tape"
        variables = {**variables, "TORCHDYNAMO_DISABLE": "1"}  # the reference is always eager PyTorch

        def losses(launcher: list[str], mode: str) -> np.ndarray:
            training = self._training_under("lockstep.py", mode, tape, STEPS * self.passes)
            commands = [*self.commands[: self.trains_in], training]
            run = replace(self, commands=commands, loss=r"lockstep loss (\S+)").run(root, launcher, variables, patience)
            return np.array(run.losses)

        def gap(found: np.ndarray, reference: np.ndarray) -> float:
            is_whole = len(found) == len(reference)
            return float(np.max(abs(found - reference) / np.maximum(abs(reference), 1))) if is_whole else np.inf

        if not len(expected := losses([sys.executable], "record")):
            return "excused", "PyTorch gave no losses to compare with"
        ours = losses([*TTML_RUN, *self.options], "replay")
        note = f"{len(expected)} losses within {gap(ours, expected):.1e} of PyTorch's"
        if gap(ours, expected) <= TOLERANCE:
            return "ran", note
        plain, exact = gap(losses([sys.executable], "plain"), expected), losses([sys.executable], "double")
        note += f", and its own within {plain:.1e} without oneDNN"
        note += f"; from float64, ttml is {gap(ours, exact):.1e} and PyTorch {gap(expected, exact):.1e}"
        return "ran" if gap(ours, expected) <= plain < np.inf else "FAILED", note


def _write_mnist(folder: Path) -> None:
    """Generated digits, in the files that torchvision would download."""
    raw = folder / "MNIST" / "raw"
    raw.mkdir(parents=True, exist_ok=True)
    for split, count in ("train", 2560), ("t10k", 256):
        for kind, array in zip(("images-idx3", "labels-idx1"), generated.digits(count, count), strict=True):
            header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
            (raw / f"{split}-{kind}-ubyte").write_bytes(header + array.astype(np.uint8).tobytes())


def _prepare_nanogpt(root: Path) -> None:
    generated.write_text(root / "data/shakespeare_char/input.txt")
    subprocess.run([sys.executable, root / "data/shakespeare_char/prepare.py"], check=True, capture_output=True)


def _prepare_examples(root: Path) -> dict[str, str]:
    _write_mnist(root / "data")
    for split, lines in ("train", 1700), ("valid", 100), ("test", 100):
        generated.write_text(root / "words" / f"{split}.txt", lines)
    return {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}  # PyTorch itself now refuses the array that one script saves


def _prepare_gans(root: Path) -> None:
    _write_mnist(root / "data" / "mnist")


def _prepare_pinn(root: Path) -> None:
    """The number of steps is a constant in the notebook."""
    notebook = root / "solve_PDE_NN.ipynb"
    notebook.write_text(notebook.read_text("utf-8").replace("iterations = 20000", f"iterations = {STEPS}"), "utf-8")
    as_script(notebook)


def _network(clone: str, folder: str, module: str, expression: str, *shapes: str, **options: object) -> TorchProgram:
    command = shlex.join([str(HERE / "train_network.py"), module, expression, *shapes])
    name = f"{Path(folder).name or clone} {expression.partition('(')[0]}"
    return TorchProgram(name, clone, folder, [command], loss=rf"loss {NUMBER}", **options)


def _examples() -> Iterator[TorchProgram]:
    def example(folder: str, *commands: str, name: str = "", **options: object) -> TorchProgram:
        return TorchProgram(f"examples {name or folder}", "examples", folder, commands, _prepare_examples, **options)

    yield example("regression", "main.py")
    for folder in "mnist", "vae":
        yield example(folder, "main.py --no-accel --epochs 1 --log-interval 1", loss=rf"Loss: {NUMBER}")
    yield example("dcgan", "main.py --dataset fake --workers 0 --batchSize 16 --ngf 16 --ndf 16 --niter 1", passes=3)
    for model, lr in ("LSTM", 20), ("GRU", 20), ("Transformer", 1):
        train = f"main.py --data ../words --epochs 1 --model {model} --lr {lr} --log-interval 2"
        commands = train, "generate.py --data ../words --words 50"
        yield example("word_language_model", *commands, name=f"word {model}", loss=rf"\| loss +{NUMBER}")
    action = "distributions.Categorical.sample"  # episodes differ in length, so a step is one action
    yield example("reinforcement_learning", "reinforce.py", name="reinforce", mark=action)
    yield example(
        "time_sequence_prediction",
        "generate_sine_wave.py",
        "train.py --steps 1",
        options=("--torch", "--numerics", "float64"),
        loss=rf"\nloss: {NUMBER}",
        trains_in=1,
    )


def programs(clones: Path) -> Iterator[TorchProgram]:
    sample = "sample.py --device=cpu --out_dir=out-shakespeare-char --num_samples=1 --max_new_tokens=50"
    for name, train in ("nanoGPT", f"{NANOGPT} --compile=False"), ("nanoGPT compiled", NANOGPT):
        commands = f"{train} --max_iters=20", f"{train} --max_iters=30 --init_from=resume", sample
        yield TorchProgram(name, "nanoGPT", "", commands, _prepare_nanogpt, loss=rf"iter \d+: loss {NUMBER}")
    for kind in "bigram", "mlp", "rnn", "gru", "bow", "transformer":
        command = f"makemore.py --max-steps 50 -n 0 --type {kind}"
        yield TorchProgram(f"makemore {kind}", "makemore", "", [command], loss=rf"\| loss {NUMBER}")
    yield from _examples()
    for script in TWO_LAYER_NETS.split():
        yield TorchProgram(Path(script).name, "pytorch-examples", "", [f"{script}.py"], loss=rf"(?m)^\d+ {NUMBER}$")
    for model in CIFAR_MODELS.split():
        excuses = {"'float' object": "it passes a float as a size, which PyTorch refuses too"} if "G2" in model else {}
        yield _network("pytorch-cifar", "", "models", model, "8,3,32,32", excuses=excuses)
    vit = "ViT(image_size=32, patch_size=4, num_classes=10, dim=128, depth=4, heads=4, mlp_dim=256)"
    yield _network("vit-pytorch", "vit_pytorch", "vit", vit, "16,3,32,32")
    for gan in "wgan_gp", "dcgan", "cgan":
        commands = [f"{gan}.py --n_epochs 1"]
        yield TorchProgram(
            f"PyTorch-GAN {gan}", "PyTorch-GAN", f"implementations/{gan}", commands, _prepare_gans, passes=2
        )
    for gan, expression, *shapes in (
        ("pix2pix", "GeneratorUNet()", "1,3,256,256"),
        ("pix2pix", "Discriminator()", "2,3,64,64", "2,3,64,64"),
        ("cyclegan", "GeneratorResNet((3, 32, 32), 2)", "2,3,32,32"),
        ("cyclegan", "Discriminator((3, 64, 64))", "2,3,64,64"),
    ):
        yield _network("PyTorch-GAN", f"implementations/{gan}", "models", expression, *shapes)
    yield TorchProgram(
        "PINN",
        "PINN",
        "",
        ["solve_PDE_NN.ipynb"],
        _prepare_pinn,
        loss=rf"Loss: tensor\({NUMBER}",
        excuses={"'projection'": "it trains, and then calls gca(projection=), which Matplotlib has dropped"},
    )
