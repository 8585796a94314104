import copy
import pickle

import ml_dtypes
import numpy as np
import pytest

import ttml
from tests.autograd.support import leaf, raw, values
from ttml import device
from ttml.autograd import PreferredPrecision, Tensor, create_tensor

HOST_TYPES = {
    device.float32: np.float32,
    device.bfloat16: ml_dtypes.bfloat16,
    device.int32: np.int32,
    device.uint32: np.uint32,
}


@pytest.mark.parametrize("source", HOST_TYPES)
@pytest.mark.parametrize("target", [None, *HOST_TYPES])
def test_from_numpy_and_to_numpy_convert_between_four_types(engine, source, target):
    array = np.arange(9).reshape(3, 3).astype(HOST_TYPES[source])
    tensor = Tensor.from_numpy(array, device.Layout.ROW_MAJOR, target)
    assert (tensor.dtype(), tensor.get_value().get_layout()) == (target or source, device.Layout.ROW_MAJOR)
    assert not tensor.get_requires_grad()
    assert tensor.to_numpy().dtype == (np.float32 if tensor.dtype is device.bfloat16 else HOST_TYPES[tensor.dtype])
    np.testing.assert_array_equal(tensor.to_numpy(source), array, strict=True)


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.float16, np.uint8, bool, complex])
def test_from_numpy_refuses_other_widths(dtype):
    with pytest.raises(TypeError, match=f"{np.dtype(dtype)}.*ttml.tensor"):
        Tensor.from_numpy(np.ones(2, dtype))


@pytest.mark.parametrize("target", [device.bfloat8_b, device.bfloat4_b, device.uint8, device.uint16])
def test_from_numpy_refuses_other_targets(target):
    with pytest.raises(TypeError, match=target.name):
        Tensor.from_numpy(np.ones(2, np.float32), new_type=target)


def test_an_integer_that_does_not_fit_is_refused_on_the_way_out():
    with pytest.raises(OverflowError, match="-1"):
        leaf([-1.0]).to_numpy(device.uint32)


def test_arrays_share_no_memory_with_tensors(engine):
    array = np.ones(4, np.float32)
    tensor = Tensor.from_numpy(array)
    array[0] = tensor.to_numpy()[1] = 9
    assert values(tensor) == [1, 1, 1, 1]


def test_precisions(engine):
    wide, narrow = leaf([1.001]), leaf([1.5], device.bfloat16)
    assert wide.get_value() is wide.get_value(PreferredPrecision.NATIVE)
    assert values(wide.get_value(PreferredPrecision.HALF)) == [1]
    assert narrow.get_value(PreferredPrecision.FULL).dtype is device.float32
    assert narrow.to_numpy(precision=PreferredPrecision.NATIVE).dtype == ml_dtypes.bfloat16
    assert narrow.to_numpy(precision=PreferredPrecision.FULL).dtype == np.float32
    assert Tensor(raw([1], device.int32)).get_value(PreferredPrecision.HALF).dtype is device.int32
    with ttml.numerics("hardware"):
        assert wide.get_value().dtype is device.bfloat16


def test_a_float32_read_is_never_stale():
    weight = leaf([1.0], device.bfloat16)
    weight.get_value(PreferredPrecision.FULL)
    weight.assign(Tensor(raw([2.0])))
    assert (values(weight.get_value(PreferredPrecision.FULL)), weight.dtype) == ([2], device.bfloat16)


def test_both_spellings_of_shape():
    tensor = leaf(np.zeros((2, 3)))
    assert (tensor.shape, tensor.shape(), tensor.get_rank()) == ((2, 3), [2, 3], 2)
    assert isinstance(tensor.get_shape(), device.Shape)
    assert tensor.tensor is tensor
    assert "2.5" in leaf([2.5]).to_string()


def test_create_tensor():
    assert create_tensor(raw([1.0])).get_requires_grad()
    assert not create_tensor(raw([1.0]), False).get_requires_grad()
    assert not create_tensor(raw([1], device.uint32)).get_requires_grad()
    later = create_tensor()
    later.set_value(raw([3.0]))
    (later * later).backward(False)
    assert values(later.get_grad()) == [6]
    assert (Tensor([1]).tolist(), Tensor(1, 2).tolist()) == ([1.0], [[0.0, 0.0]])
    with pytest.raises(TypeError, match="cut its gradient"):
        Tensor(later)


def test_gradient_accessors():
    tensor = leaf([0.0, 0.0], device.bfloat16)
    assert (tensor.is_grad_initialized(), tensor.get_grad_tensor()) == (False, None)
    with pytest.raises(RuntimeError, match="no gradient yet"):
        tensor.get_grad()
    tensor.add_grad(raw([1.0, 2.0]))
    tensor.add_grad(raw([1.0, 2.0]))
    assert (values(tensor.get_grad_rw()), tensor.get_grad().dtype) == ([2, 4], device.bfloat16)
    tensor.set_grad_from_tensor(leaf([5.0, 6.0]))
    tensor.set_requires_grad(False)
    tensor.add_grad(raw([1.0, 2.0]))
    assert values(tensor.get_grad_tensor()) == [5, 6]
    with pytest.raises(ValueError, match=r"set_grad.*\(1,\).*\(2,\)"):
        tensor.set_grad(raw([1.0]))
    tensor.grad = None
    assert not tensor.is_grad_initialized()


def test_set_value_carries_the_gradient_to_a_new_dtype_even_mid_step():
    weight = leaf([3.0], device.bfloat16)
    y = weight * weight
    y.backward(True)
    weight.set_value(raw([1.0]))
    y.backward()
    assert (values(weight.grad), weight.grad.dtype) == ([12], device.float32)
    weight.set_value(raw([1.0, 2.0]))
    assert weight.grad is None
    with pytest.raises(ValueError, match="detach"):
        y.set_value(raw([1.0, 2.0]))


def test_in_place_forms_change_what_other_names_see_and_not_what_backward_saved():
    x = leaf([3.0])
    y = other_name = x * 1.0
    square = y * y
    y *= 10.0
    (square + y).backward()
    assert (values(other_name), values(x.grad), values(y.grad)) == ([30], [16], [1])


def test_a_constant_joins_the_graph_in_place():
    x, total = leaf([3.0]), Tensor(raw([1.0], device.bfloat16))
    total += x * x
    total.backward()
    assert (values(total), total.dtype, values(x.grad)) == ([10], device.bfloat16, [6])


def test_a_parameter_changes_in_place_only_under_no_grad():
    weight = leaf([4.0])
    with pytest.raises(RuntimeError, match="no_grad"):
        weight -= 1
    for _ in range(2):
        (weight * weight).backward()
        with ttml.no_grad():
            weight -= 0.25 * weight.grad
        weight.grad = None
    assert (values(weight), weight.is_leaf, weight.requires_grad) == ([1], True, True)


def test_grad_and_data_write_through():
    weight = leaf([1.0, 2.0])
    (weight * weight).backward()
    weight.grad[0] = 7
    held = weight.grad
    held *= 2
    weight.data.add_(1)
    weight.data -= weight.grad
    assert (values(weight.grad), values(weight), weight.is_leaf) == ([14, 8], [-12, -5], True)
    weight.grad = None
    held *= 2
    assert weight.grad is None


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_copies_are_independent_leaves_that_keep_ties(engine, clone):
    weight = leaf([1.5], device.bfloat16)
    weight.note = ["kept"]
    result = weight * weight
    result.backward()
    first, second, cut = clone([weight, weight, result])
    assert (first is second, first.dtype, first.note, cut.is_leaf) == (True, device.bfloat16, ["kept"], True)
    (first * 2.0).backward()
    assert (values(first), values(first.grad), values(weight.grad)) == ([1.5], [5], [3])
