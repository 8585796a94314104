import numpy as np
import pytest

import ttml.torch as torch

AT, DENSE = [[1, 0, 1], [2, 0, 2]], [[2, 0, 0], [0, 0, 4]]


def test_a_product_has_the_dense_ones_values_and_gradients():
    values, x = torch.tensor([1.0, 2, 3], requires_grad=True), torch.arange(6.0).view(3, 2).requires_grad_()
    product = torch.spmm(torch.sparse_coo_tensor(AT, values), x)
    product.sum().backward()
    np.testing.assert_array_equal(product.tolist(), np.array(DENSE) @ x.tolist())
    assert values.grad.tolist() == [9, 1, 9] and x.grad.tolist() == [[2, 2], [0, 0], [4, 4]]


def test_repeated_coordinates_add_up():
    matrix = torch.sparse.FloatTensor(torch.tensor(AT), torch.tensor([1.0, 2, 3]), torch.Size([2, 3])).to("cpu")
    assert matrix.to_dense().tolist() == matrix.t().to_dense().T.tolist() == DENSE
    for each in matrix.coalesce(), matrix.to_dense().to_sparse():
        assert each.indices().tolist() == [[0, 1], [0, 2]] and each.values().tolist() == [2, 4]


def test_coordinates_outside_the_shape_are_refused():
    with pytest.raises(IndexError, match=r"\(2, 2\)"):
        torch.sparse_coo_tensor(AT, [1.0, 2, 3], (2, 2))
