"""tt-train's examples and tests, in a clone of tt-metal."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from benchmarks.outside import generated
from benchmarks.outside.program import Program

CLONE = "tt-metal"
SMALL = {"embedding_dim": 128, "num_heads": 4, "num_blocks": 2, "max_sequence_length": 64}
SMALLER_IF_PRESENT = {"num_groups": 2, "intermediate_dim": 512, "vocab_size": generated.VOCABULARY, "n_dense_layers": 1}
HF_SMALL = {"hidden_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 2}
SHORT = {"max_steps": 24, "batch_size": 4, "gradient_accumulation_steps": 1, "eval_every": 8}
CONFIGS = "{root}/tt-train/configs"
TEXT = "{root}/tt-train/data/shakespeare.txt"
OLD_NUMPY = "it calls float() on an array of rank 4, which NumPy 2.4 refuses"
ONE_ELEMENT = {"only 0-dimensional arrays": OLD_NUMPY}
KNOWN_FAILURES = {
    "test_training_loop - TypeErr": OLD_NUMPY,
    "test_sft_collate_fn_prompt_zeroed": "it expects labels that are left unshifted",
}


def _edit(path: Path, source: Path | None = None, **sections: dict[str, Any]) -> None:
    config = yaml.safe_load((source or path).read_text("utf-8"))
    path.write_text(yaml.safe_dump(config | {key: config.get(key, {}) | new for key, new in sections.items()}), "utf-8")


def _shrink_configs(configs: Path) -> None:
    """Make every model small and every run short, and add runs on small meshes and on a few ranks."""
    models, runs = configs / "model_configs", configs / "training_configs"
    for path in models.rglob("*.yaml"):
        if sizes := yaml.safe_load(path.read_text("utf-8")).get("transformer_config"):
            _edit(
                path, transformer_config=SMALL | {key: new for key, new in SMALLER_IF_PRESENT.items() if key in sizes}
            )
    _edit(models / "llama3_2_1B.yaml", transformer_config={"max_sequence_length": 256})  # for its long prompts
    for path in runs.glob("*.yaml"):
        _edit(path, training_config=SHORT)
    _edit(runs / "training_gsm8k_tinyllama.yaml", device_config={"enable_ddp": False, "mesh_shape": [1, 1]})
    grpo = yaml.safe_load((path := runs / "grpo_boolq_llama_1dev.yaml").read_text("utf-8"))["training_config"]
    _edit(
        path,
        training_config={"grpo_config": grpo["grpo_config"] | {"prompts_to_train": 10, "max_completion_length": 8}},
    )

    _edit(models / "chars.yaml", models / "nanollama3_char.yaml", transformer_config={"vocab_size": 128})
    derive = partial(_edit, source=runs / "training_shakespeare_nanollama3_char.yaml")
    for name, shape in {"ddp": [1, 2], "tp": [1, 2], "fsdp": [1, 2], "fsdp_tp": [2, 2]}.items():
        flags = {f"enable_{kind}": True for kind in name.split("_")}
        derive(runs / f"{name}.yaml", device_config={"mesh_shape": shape, **flags})
    muon = {"type": "MuonWithAdamW", "muon": {"lr": 0.01}, "adamw": {"lr": 1e-3}}
    derive(runs / "muon.yaml", training_config={"optimizer": muon})
    two_chips, hosts = {"enable_tp": True, "mesh_shape": [1, 2]}, {"enabled": True, "num_workers": 2}
    chars = {"model_config": str(models / "chars.yaml")}
    derive(runs / "tiers.yaml", training_config=chars, device_config=two_chips, multihost_config=hosts)
    stages = {"pipeline_parallel_config": {"num_blocks": 2, "blocks_per_rank": {0: 1, 1: 1}}}
    (path := configs / "multihost_configs" / "stages.yaml").write_text(
        yaml.safe_dump({"multihost_config": hosts | stages})
    )
    derive(runs / "pipeline.yaml", training_config=chars | {"multihost_config": str(path)}, device_config=two_chips)


def prepare(root: Path) -> dict[str, str]:
    from PIL import Image

    examples, home = root / "tt-train" / "sources" / "examples", root / "huggingface"
    generated.write_text(root / "tt-train" / "data" / "shakespeare.txt")
    _shrink_configs(root / "tt-train" / "configs")
    llamas = ["TinyLlama/TinyLlama-1.1B-Chat-v1.0", "meta-llama/Llama-3.2-1B-Instruct", "unsloth/Llama-3.2-1B-Instruct"]
    for folder in root / "llama", *(generated.cached(home, name) for name in llamas):
        generated.write_model(folder, "llama", **HF_SMALL, intermediate_size=512)
    generated.write_model(root / "qwen3", "qwen3", **HF_SMALL, intermediate_size=512, head_dim=32)
    generated.write_model(generated.cached(home, "gpt2"), "gpt2", n_embd=128, n_head=4, n_layer=2, n_positions=64)

    lines = generated.sentences(129)
    sums = {"question": lines[:-1], "answer": lines[1:]}
    generated.write_dataset(examples / "gsm8k_finetune" / "gsm8k", {"train": sums, "test": sums}, "main")
    quiz = {"question": lines[:-1], "passage": lines[1:], "answer": [True, False] * 64}
    generated.write_dataset(examples / "grpo" / "google" / "boolq", {"train": quiz, "validation": quiz})
    digits = {split: generated.digits(count, count) for split, count in {"train": 4096, "test": 256}.items()}
    splits = {split: {"image": list(map(Image.fromarray, x)), "label": y} for split, (x, y) in digits.items()}
    generated.write_dataset(examples / "mnist_mlp" / "mnist", splits)
    return {"TT_METAL_HOME": str(root), "TT_METAL_RUNTIME_ROOT": str(root), "HF_HOME": str(home)}


def _example(path: str, variant: str = "", *runs: str, **more: Any) -> Program:
    """`runs` are the arguments of each run of the script at `path`."""
    folder, script = f"tt-train/sources/examples/{path}".rsplit("/", 1)
    name = ", ".join(filter(None, [path.removeprefix("python/multihost/"), variant]))
    return Program(name, CLONE, folder, [f"{script} {each}" for each in runs or [""]], prepare, **more)


def _examples() -> Iterator[Program]:
    step = r"Step:? [\d/]+[,:]? Loss(?::| =) ([\d.]+|nan)"
    yield _example("linear_regression/linear_regression.py", "", "--verbose", loss=step, excuses=ONE_ELEMENT)
    for variant, flag in {"columns": "", "rows": "--row"}.items():
        yield _example("linear_regression_tp_dp/linear_regression_tp_dp.py", variant, f"--epochs 1 {flag}", loss=step)

    train = f"--data_path {TEXT} --fresh -c {CONFIGS}/training_configs"
    for model in "nanogpt", "nanollama3", "nano_deepseek":
        config, saved = f"training_shakespeare_{model}_char.yaml", f"{{root}}/{model}"
        runs = (
            f"{train}/{config} --model_save_path {saved}",
            f"--model_path {saved}_final.pkl --prompt The",
        )
        yield _example("nano_gpt/train_nanogpt.py", model, f"{runs[0]} --track_memory", runs[1], loss=step)
        if model == "nanogpt":
            yield _example("nano_gpt/nanogpt_primitives_example.py", "", *runs, loss=step)
    for kind in "muon", "ddp", "tp", "fsdp", "fsdp_tp":
        yield _example("nano_gpt/train_nanogpt.py", kind, f"{train}/{kind}.yaml --lazy-parameter-init", loss=step)

    lora = f"--steps 60 --batch 4 -m {CONFIGS}/model_configs/tinyllama_bpe.yaml"
    variants = {"": "", "pretrained": "--pretrained {root}/llama", "2x2": "--mesh_shape 2,2 --dp_axis 0 --tp_axis 1"}
    for script in "train_lora_llama.py", "train_lora_llama_sft.py":
        for variant, flags in variants.items():
            yield _example(f"lora_llama/{script}", variant, f"{lora} {flags}", loss=r"\d:? +loss[ =]([\d.]+)")

    for variant, mesh in {"": "", "1x2": "--mesh_shape 1 2"}.items():
        qwen = f"--model_path {{root}}/qwen3 --max_seq_len 64 {mesh}"
        tune = f"{qwen} --dataset {TEXT} --steps 24 --warmup_steps 2"
        yield _example("qwen3/train.py", variant, tune, loss=r"(?:Initial|Final) val loss: (\S+)")
        yield _example("qwen3/generate.py", variant, qwen, f"{qwen} --kv_cache")
        yield _example("qwen3/gradients.py", variant, qwen)

    yield _example("gsm8k_finetune/gsm8k_finetune.py", loss=r"\d:? +loss[ =]([\d.]+)")
    yield _example("grpo/boolq_training_example.py")
    yield _example("grpo/boolq_accuracy_example.py")

    hosts, config = "python/multihost", f"-c {CONFIGS}/training_configs"
    yield _example(f"{hosts}/mpi_minimal_example.py", ranks=2)
    yield _example(f"{hosts}/fabric_minimal_example/example.py", "", f"{config}/tp.yaml", ranks=2)
    for tiers in 2, 3:
        path = f"{hosts}/hierarchical_parallel/training.py"
        yield _example(path, f"{tiers} tiers", f"{config}/tiers.yaml", ranks=tiers + 1, loss=rf"Worker 0\] {step}")
    yield _example(f"{hosts}/pipeline_parallel_training/training.py", "", f"{config}/pipeline.yaml", ranks=2, loss=step)

    yield _example("mnist_mlp/mnist_example.ipynb", loss=r"loss=(\S+)", excuses=ONE_ELEMENT)
    undefined = {"name 'cfg' is not defined": "its last line reads a variable that it never defines"}
    yield _example("nano_gpt/nano_gpt.ipynb", loss=r"train_loss (\S+)", excuses=ONE_ELEMENT | undefined)
    yield _example("llm_inference/llm_inference.ipynb")


def programs(clones: Path) -> Iterator[Program]:
    yield from _examples()
    folder = "tt-train/tests/python"
    pytest = "-m pytest -q --noconftest -p benchmarks.outside.tt_train_plugin -k 'not test_capitals'"  # a 1B Llama
    for file in sorted(each.name for each in (clones / CLONE / folder).glob("test_*.py")):
        command = file if file == "test_vocab_parallel_loss.py" else f"{pytest} {file}"
        options = ["--card", "p150"] * ("ccl" in file)
        yield Program(f"tests/{file}", CLONE, folder, [command], prepare, options, excuses=KNOWN_FAILURES)
