from tests.peers.torch_face.table.row import integers, mask, normal, row, uniform

X, SQUARE, VECTOR, WHOLE = normal(4, 6), normal(4, 4), normal(4), integers(9, 12, low=-9)

CALLS = [
    row("x.sum(axis=1, keepdims=True), torch.cat([x, x], axis=1), torch.mean(x, axis=0)", X),
    row("x.to('cpu'), x.to(torch.device('cpu'), torch.float32, non_blocking=True), x.cpu().to(x)", X),
    row("x.type(torch.LongTensor), x.type('torch.FloatTensor'), x.type(torch.bool), x.type()", X),
    row("torch.FloatTensor([[1, 2]]), torch.LongTensor(2, 3).fill_(4), torch.FloatTensor(x.shape).zero_()", X),
    row("x.new_full((2,), 3), x.new_tensor([1, 2]), x.new(2, 1).zero_(), x.new_ones(size=(2,), device='cpu')", X),
    row("torch.zeros(size=(2, 1), dtype=int), torch.logspace(0, 2, 3), torch.tensor([x[0, 0], x[1, 1]])", X),
    row("torch.tensor([x[0, :1], x[1, :1]]), torch.tensor([[x[:1, :1].long()], [x[0, 0].long()]])", X),
    row("torch.as_tensor(x), torch.from_numpy(x.detach().numpy()), torch.from_dlpack(x.detach())", X),
    row("torch.add(x.detach(), 1, out=torch.empty(0))", X),
    row("torch.equal(x, x), torch.equal(x, x.T), torch.allclose(x, x + 1e-9), x.isclose(x.round(), atol=0.2)", X),
    row("x.clamp_min(0.1), torch.clamp_max(x, 0.2), (x * 3).trunc(), (x * 3).frac(), x.fmod(-0.7)", X),
    row("x.fmod(4), x.div(-4, rounding_mode='trunc'), torch.div(x, 4, rounding_mode='floor')", WHOLE),
    row("torch.where(x > 0), torch.where(x > 0, x, 0.0), x.argwhere(), torch.count_nonzero(x > 0, 1)", X),
    row("x.narrow(1, -3, 2), x.select(-1, 2), x.diff(2), x.ravel(), x.unflatten(1, (2, -1))", X),
    row("x.tile(2), torch.tile(x, (2, 1, 2)), x.flipud(), x.fliplr(), x.swapaxes(0, 1), torch.concat([x, x])", X),
    row("x.take(y), x.take_along_dim(y, 1), x.masked_select(z)", X, integers(6, 1, 3), mask(6)),
    row("torch.meshgrid(x, y, indexing='ij'), torch.meshgrid([x, y], indexing='xy')", VECTOR, normal(3)),
    row("torch.hstack([x, x]), torch.vstack([x, y]), torch.column_stack([x, y])", SQUARE, VECTOR),
    row("torch.broadcast_tensors(x, y), x.diag(1), torch.diag(y, -1), x.diag_embed(), x.trace()", SQUARE, VECTOR),
    row("y.dot(y), x.mv(y), torch.addmm(y, x, x, beta=2, alpha=3), y.baddbmm(x[None], x[None])", SQUARE, VECTOR),
    row("torch.dist(x, y), torch.cdist(x, y), torch.var_mean(x, 1), torch.std_mean(x, 0, False)", X, X),
    row("torch.linalg.norm(x), torch.linalg.norm(x, 1, dim=1), torch.linalg.vector_norm(x, 1)", X),
    row("x.unique(return_inverse=True, return_counts=True), torch.bincount(x.abs(), minlength=12)", WHOLE),
    row("(x * 2).unsqueeze_(0), (x * 2).t_(), (x * 2).clamp_min_(0), (x * 2).fill_diagonal_(3)", SQUARE),
    row("F.softmax(x), F.mse_loss(x, y, weight=z), F.huber_loss(x, y, weight=z)", X, X, uniform(4, 6), constants=(2,)),
    row("torch.finfo(torch.bfloat16).eps, torch.finfo(x.dtype).min, torch.iinfo(torch.uint8).max", X),
    row("x.tensor_split(4, 1), torch.tensor_split(x, [1, 9]), x.rot90(), torch.rot90(x, -2), torch.dstack([x, x])", X),
    row("torch.atleast_1d(y[0]), torch.atleast_2d(y), torch.block_diag(x, y), torch.cartesian_prod(y, y)", X, VECTOR),
    row(
        "x.index_put((y,), x[0], True), x.index_put((y[:1],), x[0]), x.masked_scatter(z, x)", X, integers(4, 9), mask(6)
    ),
    row("torch.tensordot(x, y, ([0], [1])), torch.tensordot(y, x, 1), x.inner(x), x.kron(y[0])", X, SQUARE),
    row(
        "x.cross(y, 1), torch.addmv(x[:, 0], x, y[0]), x.round(decimals=1), x.deg2rad(), x.rad2deg()",
        *[normal(2, 3)] * 2,
    ),
    row("x.log().nansum(0), x.log().nanmean(), x.aminmax(dim=1)", X, constants=(0,)),
    row("x << 2, x >> 1, torch.isin(x, x[:2]), torch.triu_indices(3, 4, 1), torch.tril_indices(3, 3)", WHOLE),
    row("(x * 2).add_(-0.5, y), (x * 2).addcmul_(2, y, y), torch.relu_(x * 2), x.split(split_size=3)", X, X),
    row("x.nbytes, x.shape.numel(), f'{x[0, 0]}', torch.__version__ >= '2.3', torch.__version__ < (2, 9)", X),
    row("torch.autograd.grad((x**3).sum(), x, create_graph=True, only_inputs=True)", X),
    row("torch.func.functional_call(nn.Linear(6, 4), {'weight': x * 2, 'bias': y}, x)", X, VECTOR),
    row("torch.testing.assert_close(x, x + 1e-6)", X),
    row(
        "torch.Tensor([[1, x[0]]]), torch.Tensor(2, 0, 3), torch.Tensor(2, 1).fill_(3), torch.Tensor(x.shape).shape",
        WHOLE,
    ),
    row("np.exp(x.detach()), np.float32(2) * x, np.float64(2) - x, x.abs().byte() / 510", X),
]
