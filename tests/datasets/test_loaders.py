import gzip
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ttml import device
from ttml.datasets import (
    FixedWindows,
    InMemoryDataloader,
    RandomWindows,
    causal_lm_collate_fn,
    load_images,
    sft_collate_fn,
)


def rows(batches):
    return [batch.labels.to_numpy().tolist() for batch in batches]


def numbers(count, batch_size, **options):
    examples = [{"input_ids": [0, number]} for number in range(count)]
    return InMemoryDataloader(examples, causal_lm_collate_fn, batch_size, **options)


def test_sft_batches_are_padded_cut_and_masked():
    examples = [{"input_ids": [1, 2, 3, 4], "labels": [-100, 3, 4, 5]}, {"input_ids": [6], "labels": [7]}]
    batch = sft_collate_fn(examples, max_seq_len=3, pad_token_id=9)
    assert batch.input_ids.to_numpy().tolist() == [[[[1, 2, 3]]], [[[6, 9, 9]]]]
    assert batch.labels.to_numpy().tolist() == [[9, 3, 4], [7, 9, 9]]
    assert batch.loss_mask.to_numpy().tolist() == [[[[0], [2], [2]]], [[[2], [0], [0]]]]
    assert (batch.input_ids.dtype, batch.input_ids.value.layout) == (device.DataType.UINT32, device.Layout.ROW_MAJOR)
    with pytest.raises(ValueError, match="2 input_ids but 1 labels"):
        sft_collate_fn([{"input_ids": [1, 2], "labels": [2]}], 3, 0)
    with pytest.raises(OverflowError, match="-1 does not fit"):
        sft_collate_fn([{"input_ids": [-1], "labels": [2]}], 3, 0)


@pytest.mark.parametrize("collate", [sft_collate_fn, causal_lm_collate_fn])
@pytest.mark.parametrize(
    ("examples", "expected"),
    [
        ([([1, 2, 3], [1, 2, 3])], [[2, 3, 0]]),
        ([([1, 2, 3], [-100, -100, 3]), ([4, 5, 6, 7], [-100, 5, 6, 7])], [[0, 3, 0], [5, 6, 7]]),
        ([([1, 2, 3], [2, 3, 4])], [[2, 3, 4]]),
        ([([1, 2, 2], [-100, -100, 2]), ([1, 2, 3], [-100, 3, 4])], [[0, 0, 2], [0, 3, 4]]),
    ],
    ids=["repeated", "prompts masked", "already shifted", "shifted, and equal by chance"],
)
def test_labels_that_repeat_their_inputs_are_shifted(collate, examples, expected):
    examples = [{"input_ids": inputs, "labels": labels} for inputs, labels in examples]
    batch = collate(examples, 3, 0)
    assert batch.labels.to_numpy().tolist() == expected
    assert np.array_equal(batch.loss_mask.to_numpy()[:, 0, :, 0] > 0, np.array(expected) > 0)
    assert collate(examples, 3, 0, shift=False).labels.to_numpy()[0, 2] == examples[0]["labels"][2]


def test_sft_batches_are_as_long_as_their_longest_example_and_lost_labels_are_reported():
    examples = [{"input_ids": [1, 2, 3], "labels": [-100, -100, 4]}, {"input_ids": [1], "labels": [2]}]
    assert sft_collate_fn(examples, 100, 0).labels.shape == (2, 3)
    with pytest.warns(UserWarning, match="1 of a batch's 2 examples lost every label when cut to 2"):
        sft_collate_fn(examples, 2, 0)


def test_a_loader_s_state_resumes_its_epoch():
    first, resumed = numbers(6, 2, shuffle=True, seed=1), numbers(6, 2, shuffle=True, seed=2)
    rows(first)
    batches = iter(first)
    next(batches)
    assert first.get_state_dict() == {"seed": 1, "epoch": 1, "position": 1}
    resumed.set_state_dict(first.get_state_dict())
    assert rows(resumed) + rows(resumed) == rows(batches) + rows(first)


@given(st.integers(1, 30), st.integers(1, 8), st.booleans())
def test_an_epoch_has_each_example_once_and_can_start_anywhere(count, batch_size, drop_last):
    loader = numbers(count, batch_size, shuffle=True, drop_last=drop_last, seed=3)
    epoch = rows(loader)
    seen = [row[0] for batch in epoch for row in batch]
    assert len(epoch) == len(loader)
    assert len(seen) == len(set(seen)) == count - drop_last * (count % batch_size)
    assert rows(loader.batches(0, start=2)) == epoch[2:]


def test_each_epoch_is_shuffled_anew_and_only_on_request():
    loader = numbers(20, 20, shuffle=True)
    assert rows(loader) != rows(loader)
    assert rows(numbers(3, 3)) == [[[0], [1], [2]]]


def test_a_collate_function_may_return_anything():
    assert list(InMemoryDataloader([1, 2, 3, 4], tuple, 2)) == [(1, 2), (3, 4)]


def test_random_windows_reach_both_ends_and_their_labels_follow_their_inputs():
    batch = next(iter(RandomWindows(np.arange(10), 4, 200, seed=0)))
    inputs = batch.input_ids.to_numpy()[:, 0, 0]
    assert set(inputs[:, 0]) == set(range(6))
    assert np.array_equal(batch.labels.to_numpy(), inputs + 1)
    with pytest.raises(ValueError, match="4 tokens are too few for a context of 4"):
        RandomWindows(np.arange(4), 4, 1)


def test_fixed_windows_tile_the_text_or_spread_over_it():
    assert rows(FixedWindows(np.arange(8), 2, 2)) == [[[1, 2], [3, 4]], [[5, 6]]]
    assert rows(FixedWindows(np.arange(102), 2, 8, max_tokens=4)) == [[[1, 2], [51, 52]]]


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_idx_files_are_read_gzipped_or_not(tmp_path, suffix, pack):
    images = struct.pack(">4I", 0x803, 2, 1, 2) + bytes([0, 255, 51, 102])
    for name in "train", "t10k":
        (tmp_path / f"{name}-images-idx3-ubyte{suffix}").write_bytes(pack(images))
        (tmp_path / f"{name}-labels.idx1-ubyte{suffix}").write_bytes(pack(struct.pack(">2I", 0x801, 2) + bytes([7, 1])))
    train, test = load_images(tmp_path)
    np.testing.assert_allclose(train.images, [[[-0.5, 0.5]], [[-0.3, -0.1]]], rtol=1e-6)
    assert test.labels.tolist() == [7, 1]
    (damaged := tmp_path / f"t10k-images-idx3-ubyte{suffix}").write_bytes(pack(images)[:-1])
    with pytest.raises(ValueError, match=damaged.name):
        load_images(tmp_path)
    damaged.unlink()
    with pytest.raises(FileNotFoundError, match="t10k-images"):
        load_images(tmp_path)
