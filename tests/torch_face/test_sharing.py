"""Tensors and NumPy arrays that PyTorch would keep in one memory."""

import copy
import gc
import pickle
import tracemalloc
import weakref

import numpy as np
import pytest

import ttml
import ttml.torch as torch
from ttml.torch import _mirrors, nn


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.uint8])
@pytest.mark.parametrize("rows", [3, 30_000])
@pytest.mark.parametrize("wrap", [torch.from_numpy, torch.as_tensor])
def test_a_buffer_is_filled_after_it_is_wrapped(wrap, rows, dtype):
    array = np.zeros((rows, 4), dtype)
    table = wrap(array)
    for row in 1, 2:
        array[row, 1] = row
        assert table[row].tolist() == [0, row, 0, 0]
    table[0] += 5
    assert array[:3].sum(1).tolist() == [20, 1, 2]


def test_views_and_detached_tensors_follow_and_copies_do_not():
    array = np.zeros(2, np.float32)
    view, copied = torch.from_numpy(array).unsqueeze(0).detach(), torch.from_numpy(array).clone()
    others = [copy.deepcopy(view), pickle.loads(pickle.dumps(view)), view + 0, torch.tensor(array)]
    array += 1
    assert view.tolist() == [[1, 1]] and type(view) == torch.Tensor  # noqa: E721
    assert not any(each.any() for each in (copied, *others))


def test_a_cast_that_copies_in_pytorch_ends_the_sharing():
    state = np.zeros(2)
    kept = [torch.from_numpy(state).float(), torch.from_numpy(state)[None].to(torch.float32)]
    kept.append(torch.as_tensor(state, dtype=torch.float32))
    moved = torch.from_numpy(state).to("cpu")
    state += 0.1
    assert not any(each.any() for each in kept) and moved.all()
    assert state.tolist() == [0.1, 0.1]


def test_weights_are_set_and_watched_through_numpy():
    layer = nn.Linear(2, 1, bias=False)
    layer.weight.data.numpy()[:] = [1, 2]
    layer.weight.detach()[0].numpy()[1] = 3
    assert layer(torch.ones(2)).item() == 4
    assert type(layer.weight) is torch.Tensor
    weights, before = layer.weight.data.numpy(), layer.weight.data.numpy().copy()
    layer(torch.ones(2)).backward()
    torch.optim.SGD(layer.parameters(), lr=1).step()
    assert weights.tolist() == [[0, 2]] and before.tolist() == [[1, 3]]
    with pytest.raises(ValueError, match="read-only"):
        layer.weight.grad.data.numpy()[:] = 0


READS = {
    "whole": lambda table: table.sum(),
    "row": lambda table: table[7].sum(),
    "rows": lambda table: table[torch.tensor([3, 7])].sum(),
    "mask": lambda table: table[torch.arange(len(table)) == 7].sum(),
    "scalar": lambda table: table[torch.tensor(7), 1],
    "flat": lambda table: table.view(-1)[29].detach(),
    "column": lambda table: table.T[1].reshape(-1, 2).sum(),
    "index_select": lambda table: table.index_select(0, torch.tensor([7])).sum(),
    "gather": lambda table: table.gather(0, torch.tensor([[0, 7]])).sum(),
    "list of indices": lambda table: table[[[3, 7], [0, 1]]].sum(),
    "integer and array": lambda table: table.view(-1, 2, 2)[7, :, [1, 1]][0, 0],
    "index_add_": lambda table: table.index_add_(0, torch.tensor([3]), torch.zeros(1, 4)).sum(),
    "embedding": lambda table: nn.Embedding.from_pretrained(table)(torch.tensor([7])).sum(),
    "cast": lambda table: table.to(torch.int32).sum(),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_one_late_change_in_a_large_array_is_seen(read):
    array = np.zeros((30_000, 4), np.float32)
    table = torch.from_numpy(array)
    for step in range(70):
        assert read(table).item() == step // 23
        array[7, 1] = (step + 1) // 23


def test_rows_of_a_large_array_are_read_and_written_without_the_rest():
    array = np.zeros((1_000_000, 4), np.float32)
    table, rows = torch.from_numpy(array), torch.tensor([5, 9])
    embedding = nn.Embedding.from_pretrained(table)

    def use():
        array[3] += 1
        table[4] = table[3].detach() + len(table)
        table[rows] += 1
        table[rows, 1:] = table[torch.tensor([3])].sum() + table.gather(0, rows[:, None])
        table.data[6].add_(embedding(torch.tensor(0)) + table[7].numpy().sum() + 1)

    use()
    tracemalloc.start()
    array[5] = array[9] = 0
    use()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000 and array[3:10, 0].tolist() == [2, 1_000_002, 1, 2, 0, 0, 1]


def test_the_older_constructors_share_unless_they_convert():
    floats, ids = np.zeros(2, np.float32), np.zeros(2, np.int64)
    shared = [torch.Tensor(floats), torch.FloatTensor(floats), torch.LongTensor(ids), torch.from_dlpack(floats)]
    copies = [torch.Tensor(ids), torch.LongTensor(floats), torch.FloatTensor(floats.astype(float))]
    floats += 1
    ids += 1
    assert all(each.all() for each in shared) and not any(each.any() for each in copies)


def test_a_write_keeps_the_lower_bits_of_other_doubles():
    array = np.array([0.1, 5.0])
    torch.from_numpy(array).clamp_(max=1)
    assert array.tolist() == [0.1, 1.0]


def test_a_recorded_write_reaches_the_array_and_the_gradient():
    array, w = np.ones((2, 2), np.float32), torch.tensor([2.0, 3], requires_grad=True)
    x = torch.from_numpy(array)
    x[0] *= w
    (x * x).sum().backward()
    assert array.tolist() == [[2, 3], [1, 1]] and w.grad.tolist() == [4, 6]


def test_only_an_array_of_a_view_keeps_the_tensor_tied():
    x = torch.zeros(2, 3)
    row = x[1].numpy()
    x.sum()
    row += 1
    assert x.sum().item() == 3
    del row
    assert x.sum().item() == 3 and type(x) is torch.Tensor


def test_many_rows_stay_in_step():
    table = torch.zeros(50, 2)
    rows = [row.numpy() for row in table]
    table += 1
    assert np.sum(rows) == 100


def test_an_array_goes_with_its_tensor():
    gc.disable()
    try:
        array = np.zeros(2)
        tensor, alive = torch.from_numpy(array)[None], weakref.ref(array)
        row = weakref.ref(tensor[0].numpy())
        del array, tensor
        assert alive() is None and row() is None
    finally:
        gc.enable()


def test_a_dry_run_and_a_compiled_function_keep_the_sharing():
    array = np.zeros(2, np.float32)
    x, doubled = torch.from_numpy(array), torch.compile(lambda x: x * 2)
    with ttml.device.dry_run():
        x += 1
    for step in range(5):
        assert doubled(x).tolist() == [2 * step] * 2
        array += 1


def test_asarray_shares_and_array_copies():
    x = torch.zeros(2)
    np.asarray(x)[0] = 1
    np.array(x)[1] = 1
    assert x.tolist() == [1, 0]


def test_parameters_live_in_one_flat_tensor():
    layer, flat = nn.Linear(2, 1), torch.zeros(3)
    layer.weight.data, layer.bias.data = flat[:2].view(1, 2), flat[2:]
    flat += 1
    assert layer(torch.ones(2)).item() == 3
    layer(torch.tensor([2.0, 3])).backward()
    torch.optim.SGD(layer.parameters(), lr=1).step()
    assert flat.tolist() == [-1, -2, 0]
    layer.bias.data = bias = torch.zeros(1)
    bias += 7
    assert layer.bias.item() == 7 and flat.tolist() == [-1, -2, 0]


def test_gradients_live_in_views_of_a_flat_tensors_data():
    layer, flat = nn.Linear(2, 1), torch.zeros(3)
    layer.weight.grad, layer.bias.grad = flat.data[:2].view(1, 2), flat.detach()[2:]
    layer(torch.tensor([2.0, 3])).backward()
    assert flat.tolist() == [2, 3, 1]
    flat.zero_()
    assert not layer.weight.grad.any() and not layer.bias.grad.any()


def test_only_a_file_that_imports_ttml_alone_gets_copies():
    x = torch.zeros(2)
    exec("x.numpy()[0] = 1", {"x": x, "ttml": ttml})
    exec("x.numpy()[1] = 1", {"x": x})
    assert x.tolist() == [0, 1]


def test_two_arrays_of_one_tensor_see_each_other():
    array = np.zeros((2, 3), np.float32)
    x = torch.from_numpy(array)
    column, whole = x.T[1].numpy(), x.numpy()
    column += 1
    whole[0] += 2
    assert array.tolist() == x.tolist() == [[2, 3, 2], [0, 1, 0]] and column.tolist() == [3, 1]


@pytest.mark.parametrize("key", [0, (0, None, [0])], ids=str)
def test_a_write_leaves_the_rest_of_the_array_to_other_writers(key, monkeypatch):
    array, store = np.zeros((2, 1), np.float32), _mirrors.Mirror.store

    def after_another_thread(*args):
        array[1] = 5
        store(*args)

    monkeypatch.setattr(_mirrors.Mirror, "store", after_another_thread)
    torch.from_numpy(array)[key] = 1
    assert array.tolist() == [[1], [5]]


def test_a_result_that_hardware_keeps_in_bfloat16_is_shared_too():
    with ttml.numerics("hardware"):
        x = torch.ones(2) * 2
        array = x.numpy()
        array[0] = 1
        x += 1
        assert x.tolist() == array.tolist() == [2, 3]


def test_in_a_file_that_imports_ttml_alone_a_held_gradient_stays_as_it_was():
    names = {"x": torch.ones(1, requires_grad=True), "ttml": ttml}
    exec("x.sum().backward(); held = x.grad; x.sum().backward()", names)
    assert names["held"].item() == 1 and names["x"].grad.item() == 2


def test_small_updates_through_out_add_up():
    weight = torch.ones(1).bfloat16()
    for _ in range(125):
        torch.add(weight, 1e-3, out=weight)
    assert weight.item() == 1.125


@pytest.mark.parametrize("assign", [False, True])
def test_a_refused_state_changes_neither_the_model_nor_itself(assign):
    layer, state = nn.Linear(1, 1), {"weight": torch.full((1, 1), 5.0), "bias": torch.zeros(3)}
    before = layer.weight.item()
    with pytest.raises(RuntimeError, match="size mismatch for bias"):
        layer.load_state_dict(state, assign=assign)
    assert (layer.weight.item(), state["weight"].item()) == (before, 5)
