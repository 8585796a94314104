"""What `train` and `estimate` make of configs, data and meshes."""

import math
import shutil

import numpy as np
import pytest
import yaml

import ttml
from tests.pretrained.tiny import logits_of, write_model, write_tokenizer
from tests.trainers.runs import TEXT, losses, saved_bits, tiny
from ttml import device
from ttml.common.utils import count_parameters
from ttml.core.distributed import maybe_mesh
from ttml.pretrained import load_model
from ttml.trainers import TrainerCallback, estimate, open_model, open_run, read_metrics, train
from ttml.trainers.app import recipe, run_folder
from ttml.trainers.app.assembly import new_model, starting_model
from ttml.trainers.app.metrics import Plotter


def mesh(dp, tp):
    return {"mesh_shape": [dp, tp], "enable_ddp": dp > 1, "enable_tp": tp > 1}


def test_a_run_leaves_a_folder_that_opens_and_reruns(corpus):
    outcome = train(tiny(corpus), overrides={"sample_tokens": 5, "prompt": "le café"})
    records = read_metrics(outcome.folder)
    assert [record["step"] for record in records] == list(range(1, 9))
    assert [record["step"] for record in records if "val_loss" in record] == [4, 8]
    assert outcome.val_loss == records[-1]["val_loss"] < records[0]["loss"]
    assert (outcome.sample[:7], len(outcome.sample)) == ("le café", 12)
    model, tokenizer = open_run(outcome.folder)
    assert tokenizer.decode(tokenizer.encode(TEXT)) == TEXT
    assert not model.training
    assert saved_bits(train(outcome.folder / "config.yaml").folder) == saved_bits(outcome.folder)


@pytest.mark.parametrize(("kind", "middle"), [("warmup_cosine", (1 + math.sqrt(0.5)) / 2), ("warmup_linear", 0.75)])
def test_schedules_warm_up_and_decay(corpus, kind, middle):
    config = tiny(corpus, scheduler_type=kind, lr_schedule_steps=6, min_lr_ratio=0.1, optimizer={"lr": 0.01})
    rates = [record["lr"] for record in read_metrics(train(config).folder)]
    assert rates[:4] + rates[6:] == pytest.approx([0.005, 0.01, 0.01, 0.001 + 0.009 * middle, 0.001, 0.001])


def test_scheduler_config_drives_the_rate_and_beta1(corpus):
    seen = []

    class Watch(TrainerCallback):
        def on_step_end(self, trainer, step, loss, lr):
            seen.extend([lr, *trainer.optimizer.get_group_options("beta1")])

    schedule = {"max_lr": 0.02, "warmup_steps": 2, "beta1_warmup_steps": 2}
    train(tiny(corpus, max_steps=3) | {"scheduler_config": schedule}, callbacks=[Watch()])
    assert seen == pytest.approx([0, 0.85, 0.01, 0.9, 0.02, 0.95])


def test_no_weight_decay_spares_the_named_parameters(corpus):
    config = tiny(corpus, max_steps=2, no_weight_decay=["gamma"], optimizer={"lr": 1e-3, "weight_decay": 500})
    parameters = open_model(train(config).folder).parameters()
    assert parameters["NanoGPT/ln_f_gamma"].to_numpy().mean() == pytest.approx(1, abs=0.01)
    assert parameters["NanoGPT/fc/weight"].to_numpy().std() == pytest.approx(0.02 * 0.75 * 0.5, rel=0.15)


def test_token_ids_train_as_their_text_does(corpus, tmp_path):
    from_text = train(tiny(corpus)).folder
    ids = np.array(open_run(from_text)[1].encode(TEXT), "<u2")
    ids.tofile(tmp_path / "all.bin")
    for name, part in zip(("train", "val"), np.split(ids, [len(ids) * 9 // 10]), strict=True):
        part.tofile(tmp_path / f"{name}.bin")
    for path in tmp_path / "all.bin", tmp_path:
        assert losses(train(tiny(path), overrides={"vocab_size": 64}).folder) == losses(from_text)


def test_a_run_is_fine_tuned_with_lora_and_then_in_full(corpus):
    first = train(tiny(corpus, dropout=0))
    common = {"data_path": str(corpus), "max_steps": 6, "batch_size": 8, "sample_tokens": 0}
    adapted = train("lora", overrides={"from_model": str(first.folder), **common})
    assert adapted.val_loss < first.val_loss
    base, tuned = open_model(first.folder).parameters(), open_model(adapted.folder).model.parameters()
    assert all(np.array_equal(tensor.to_numpy(), tuned[name].to_numpy()) for name, tensor in base.items())
    merged = train(overrides={"from_model": str(adapted.folder), "lr": 0, **common})
    assert merged.val_loss == pytest.approx(adapted.val_loss, abs=2e-3)
    assert open_model(merged.folder).fc.weight.tensor.dtype is ttml.float32
    assert open_model(merged.folder).parameters().keys() == base.keys()


def test_the_mlps_epochs_are_not_cut_short_by_a_small_batch(corpus):
    class Look(TrainerCallback):
        def on_train_begin(self, trainer):
            raise InterruptedError(trainer.config.max_steps)

    with pytest.raises(InterruptedError, match=f"^{10 * 4096 // 4}$"):
        train("mlp", overrides={"batch_size": 4}, callbacks=[Look()])


def test_an_mlp_starts_from_another(corpus):
    first = train("mlp", overrides={"max_steps": 5, "hidden_features": [16]})
    again = train("mlp", overrides={"max_steps": 1, "lr": 0, "from_model": str(first.folder)})
    assert (again.val_loss, again.accuracy) == (first.val_loss, first.accuracy)
    with pytest.raises(ValueError, match="is an MLP, but the config is not for one"):
        train(overrides={"from_model": str(first.folder)})


def test_a_run_on_bare_ids_goes_on_with_such_ids_only(corpus, tmp_path):
    for count in 20, 40:
        (np.arange(1000, dtype="<u2") % count).tofile(tmp_path / f"{count}.bin")
    first = train(tiny("20.bin", max_steps=2))
    changes = {"from_model": str(first.folder), "max_steps": 1, "lr": 0}
    assert train(tiny("20.bin"), overrides=changes).val_loss == first.val_loss
    for data, message in ("40.bin", "outputs, but the data needs 40"), (corpus, "learned from token ids"):
        with pytest.raises(ValueError, match=message):
            train(tiny(data), overrides=changes)


@pytest.mark.parametrize(("dp", "tp"), [(2, 1), (1, 2), (2, 2)])
def test_a_mesh_matches_one_chip_and_their_checkpoints_are_interchangeable(corpus, dp, tp):
    config = tiny(corpus, "llama", dropout=0, dtype="float32", max_steps=9)
    with device.configure(engine="numpy"):
        expected, folder = read_metrics(train(config).folder), "moving"
        for steps, chips in (3, mesh(dp, tp)), (5, mesh(1, 4)), (7, mesh(1, 1)), (9, mesh(dp, tp)):
            train(config, out=folder, resume=True, overrides={"max_steps": steps, **chips})
    assert losses(folder) == pytest.approx([record["loss"] for record in expected], abs=1e-4)
    assert read_metrics(folder)[-1]["val_loss"] == pytest.approx(expected[-1]["val_loss"], abs=1e-4)
    assert maybe_mesh() is None


def test_a_trained_llama_is_split_over_chips_for_fine_tuning(corpus):
    with device.configure(engine="numpy"):
        config = tiny(corpus, "llama", dropout=0, dtype="float32", max_steps=2)
        changes = {"from_model": str(train(config).folder)}
        whole, split = (losses(train(config, overrides=changes | mesh(1, tp)).folder) for tp in (1, 2))
    assert split == pytest.approx(whole, abs=1e-4)


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_hugging_face_model_is_fine_tuned_resumed_and_exported(corpus, tmp_path, kind):
    source = write_tokenizer(write_model(tmp_path / "source", kind))
    changes = {"from_model": str(source), "data_path": str(corpus), "dtype": "float32", "validation_tokens": 64}
    with device.configure(engine="numpy"):
        folder = train("lora", overrides=changes | {"max_steps": 2, "sample_tokens": 2, "lr": 0.1}).folder
        outcome = train(out=folder, resume=True, overrides={"max_steps": 3})
        exported, tuned, original = (
            logits_of(model, [1, 2, 3])
            for model in (
                load_model(outcome.export, ttml.float32),
                open_run(folder)[0],
                load_model(source, ttml.float32),
            )
        )
    np.testing.assert_allclose(exported, tuned, atol=1e-3)
    assert abs(tuned - original).max() > 0.1
    assert starting_model(recipe.resolve(None, {"from_model": str(outcome.export)}))[0].fc.weight.dtype is ttml.float32


def test_the_plot_extra_adds_a_curve_and_events(corpus, monkeypatch):
    pytest.importorskip("matplotlib")
    pytest.importorskip("tensorboardX")
    monkeypatch.setattr(Plotter, "is_available", staticmethod(lambda: True))
    folder = train(tiny(corpus)).folder
    assert (folder / "loss.png").read_bytes().startswith(b"\x89PNG")
    assert sum(path.read_bytes().count(b"val_loss") for path in (folder / "tensorboard").iterdir()) == 2


def test_a_tt_train_tree_of_configs_runs_unchanged(corpus, tmp_path, monkeypatch, capsys):
    root = tmp_path / "tt metal" / "tt-train"
    for folder in "configs/training_configs", "configs/model_configs", "data":
        (root / folder).mkdir(parents=True)
    shutil.copy(corpus, root / "data" / "shakespeare.txt")
    (root / "configs/model_configs/tiny.yaml").write_text(
        yaml.dump({"transformer_config": tiny("")["transformer_config"]})
    )
    (root / "configs/training_configs/run.yaml").write_text("""
training_config:
  project_name: "tt_train_nano_gpt"
  batch_size: 8
  num_epochs: 1
  max_steps: 2
  learning_rate: 3e-4
  use_moreh_adamw: true
  use_kahan_summation: false
  data_path: "data/shakespeare.txt"
  model_config: "${TT_METAL_RUNTIME_ROOT}/tt-train/configs/model_configs/tiny.yaml"
device_config: {enable_ddp: false, mesh_shape: [1, 1]}
eval_config: {repetition_penalty: 1.0, temperature: 0.7, top_k: 50, top_p: 1.0, sample_tokens: 0}
""")
    monkeypatch.delenv("TT_METAL_RUNTIME_ROOT", raising=False)
    with pytest.raises(ValueError, match="TT_METAL_RUNTIME_ROOT, which is not set"):
        train(root / "configs/training_configs/run.yaml")
    monkeypatch.setenv("TT_METAL_RUNTIME_ROOT", str(root.parent))
    folder = train("training_configs/run.yaml").folder
    assert read_metrics(folder)[1]["lr"] == pytest.approx(3e-4)
    assert "type: MorehAdamW" in (folder / "config.yaml").read_text()
    assert not capsys.readouterr().err


def test_overrides_find_their_section_and_can_remove_a_key():
    changes = {"lr": 0.5, "warmup_steps": 7, "optimizer.type": "SGD", "beta1": None, "beta2": None, "num_heads": 2}
    config = recipe.resolve(None, changes)
    assert config["training_config"]["optimizer"] == {"type": "SGD", "lr": 0.5, "weight_decay": 0.1}
    assert (config["training_config"]["warmup_steps"], config["transformer_config"]["num_heads"]) == (7, 2)
    assert recipe.resolve(None, {"learning_rate": 0.25})["training_config"]["optimizer"]["lr"] == 0.25
    assert recipe.resolve(None, {"model_config": "models/nano-llama.yaml"})["transformer_config"]["num_groups"] == 3


@pytest.mark.parametrize("section", ["optimizer", "training_config"])
def test_a_removed_section_leaves_its_defaults(section):
    training = recipe.resolve(None, {section: None, "num_heads": 2})["training_config"]
    assert training["optimizer"] == {}


@pytest.mark.parametrize(
    ("name", "changes", "reason"),
    [
        ("finetune", {"from_model": "some/model", "dropout_prob": 0}, "keeps its own"),
        ("finetune", {"from_model": "some/model", "max_sequence_length": 32}, ""),
        ("nanogpt", {"warmup_steps": 5}, "scheduler_type is identity"),
        ("nanogpt", {"warmup_steps": 5, "scheduler_type": "warmup_linear"}, ""),
        ("nanogpt", {"clip_grad_norm_max_norm": 2}, "use_clip_grad_norm is false"),
        ("nanogpt", {"tokenizer_path": "some/model"}, "is not bpe"),
        ("gpt-small", {"num_groups": 2}, "a gpt2 model has no such size"),
        ("nano-llama", {"model_type": "qwen3", "dropout_prob": 0.1}, "only attention weights"),
        ("gpt-small", {"warmup_ratio": 0.5}, "warmup_steps is set"),
        ("gpt-small", {"max_lr": 0.1, "lr": 0.1}, "scheduler_config sets the rate"),
    ],
)
def test_an_override_that_changes_nothing_is_reported(capsys, name, changes, reason):
    recipe.resolve(name, changes)
    errors = capsys.readouterr().err
    assert errors.count("ignored: --set") == bool(reason)
    assert reason in errors


@pytest.mark.parametrize(("name", "count"), [("nanogpt", 10_819_584), ("nano-llama", 9_810_816), ("mlp", 235_146)])
def test_the_shipped_configs_have_the_published_sizes(name, count):
    with device.dry_run():
        assert count_parameters(new_model(recipe.resolve(name))) == count


def test_estimate_finds_the_largest_batch_that_the_card_accepts(corpus):
    config = tiny(corpus) | {"transformer_config": {"num_blocks": 1, "max_sequence_length": 2048, "vocab_size": 32768}}
    result = estimate(config, "n150")
    assert result.fits
    assert sum(result.memory.values()) == result.profile.peak_dram_bytes
    assert 2 * result.parameters <= result.memory["weights"] < 2.1 * result.parameters
    assert result.memory["optimizer"] == 2 * result.memory["gradients"] == 2 * result.memory["weights"]
    over = estimate(config, "n150", {"batch_size": result.largest_batch + 1})
    assert (over.fits, over.largest_batch) == (False, result.largest_batch)
    assert estimate(config, "n150", mesh(2, 1)).largest_batch == 2 * result.largest_batch


def test_estimate_counts_the_memory_of_a_real_step(corpus):
    config = tiny(corpus, max_steps=1, validation_fraction=0, gradient_accumulation_steps=2)
    config["transformer_config"]["vocab_size"] = 64
    predicted = estimate(config).profile.peak_dram_bytes
    with device.profile() as real:
        train(config)
    assert predicted == real.peak_dram_bytes


EXPERTS = {"n_dense_layers": 0, "moe_inter_dim": 32, "n_routed_experts": 4, "q_lora_rank": 0, "kv_lora_rank": 16}


@pytest.mark.parametrize(("kind", "sizes"), [("qwen3", {"head_dim": 16}), ("deepseek", EXPERTS)])
def test_every_architecture_trains_resumes_samples_and_is_sized(corpus, capsys, kind, sizes):
    config = tiny(corpus, kind, max_steps=6, optimizer={"lr": 1e-2})
    config["transformer_config"] |= sizes | {"vocab_size": 64}
    with device.configure(engine="numpy"):
        straight = train(config, overrides={"sample_tokens": 3})
        halted = train(config, overrides={"max_steps": 3}).folder
        train(config, out=halted, resume=True)
        model = open_model(halted)
        assert estimate(config).parameters == count_parameters(model)
    assert straight.val_loss < losses(straight.folder)[0]
    assert (len(straight.sample), capsys.readouterr().err) == (4, "")
    assert saved_bits(halted) == saved_bits(straight.folder)
    assert all(getattr(model.config, name) == size for name, size in sizes.items())
    assert kind != "deepseek" or model.get_moe_layers()[0].expert_bias.to_numpy().any()
    tuning = {"from_model": str(halted), "data_path": str(corpus), "max_steps": 1, "sample_tokens": 0}
    assert any("lora_A" in name for name in open_model(train("lora", overrides=tuning).folder).parameters())


@pytest.mark.parametrize(
    ("kind", "chips"),
    [
        ("gpt2", {"mesh_shape": [1, 2]}),
        ("llama", {"mesh_shape": [2, 2], "enable_ddp": True}),
        ("llama", {"mesh_shape": [2, 2], "enable_tp": True}),
    ],
)
def test_fsdp_matches_one_chip_in_less_memory_and_its_checkpoint_is_whole(corpus, kind, chips):
    config, chips = tiny(corpus, kind, dropout=0, dtype="float32", max_steps=4), chips | {"enable_fsdp": True}
    with device.configure(engine="numpy"):
        expected = losses(train(config).folder)
        for steps, devices in (2, chips), (3, {}), (4, chips):
            train(config, out="moving", resume=True, overrides={"max_steps": steps, **devices})
    assert losses("moving") == pytest.approx(expected, abs=1e-4)
    wide = {"embedding_dim": 256, "intermediate_dim": 256}
    config["transformer_config"] |= wide
    assert estimate(config, overrides=chips).memory["weights"] < 0.6 * estimate(config).memory["weights"]


def test_a_tensor_parallel_gpt2_trains_as_on_one_chip_and_starts_from_a_run(corpus):
    config, chips = tiny(corpus, "gpt2", dropout=0, dtype="float32", max_steps=3), mesh(1, 2)
    with device.configure(engine="numpy"):
        expected = losses(train(config, out="alone").folder)
        for steps, devices in (1, {}), (2, chips), (3, {}):
            train(config, out="moving", resume=True, overrides={"max_steps": steps, **devices})
        assert losses("moving") == pytest.approx(expected, abs=1e-4)
        tuning = {"from_model": "alone", "data_path": str(corpus), "max_steps": 1, "sample_tokens": 2}
        whole, split = (losses(train("finetune", overrides=tuning | each).folder) for each in ({}, chips))
    assert split == pytest.approx(whole, abs=1e-4)


def test_a_run_on_three_tensor_parallel_chips_opens_on_one(corpus):
    sizes = {"embedding_dim": 96, "intermediate_dim": 96, "num_heads": 3, "num_groups": 3}
    with device.configure(engine="numpy"):
        folder = train(tiny(corpus, "llama", max_steps=1), overrides=sizes | mesh(1, 3)).folder
    assert open_model(folder).config.vocab_size == 96


def test_a_runs_config_reads_back_as_it_was_written(tmp_path):
    config = recipe.resolve("finetune", {"from_model": "some/model", "revision": "12e4567", "prompt": "1e3"})
    run_folder.write_config(tmp_path, config)
    assert recipe.resolve(tmp_path / run_folder.CONFIG) == config
