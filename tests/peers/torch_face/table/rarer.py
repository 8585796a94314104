from tests.peers.torch_face.table.row import integers, normal, row, uniform

X, SHARES, SQUARES = normal(6, 5), uniform(6, 5), normal(2, 4, 4)
OFFSETS = "torch.tensor([0, 2, 2, 7])"

LAYERS = [
    *[row(f"nn.{each}", normal(2, 3, 4, 5)) for each in ("Hardshrink()", "Softshrink(0.2)", "Softmax2d()")],
    row("nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 20, 3))", normal(2, 4, 5)),
    row("nn.utils.parametrizations.spectral_norm(nn.ConvTranspose1d(20, 9, 3))", normal(2, 20, 5)),
    row("nn.utils.parametrizations.spectral_norm(nn.Linear(5, 20), 'bias')", X),
    row("nn.RReLU()", normal(100, 100), random=True),
    row("nn.AlphaDropout(0.3)", normal(200, 200), random=True),
    row("nn.LPPool1d(2, 3, 2)", normal(2, 3, 8)),
    row("nn.LPPool2d(3, (2, 3), ceil_mode=True)", uniform(2, 3, 5, 6)),
    row("nn.Bilinear(5, 3, 20)", X, normal(6, 3)),
    row("nn.EmbeddingBag(9, 4, padding_idx=2)", integers(9, 12), call=f"layer(x, {OFFSETS}), layer(x.view(3, 4))"),
    row("nn.EmbeddingBag(9, 4, mode='max')", integers(9, 12), call=f"layer(x, {OFFSETS})"),
    row(
        "nn.EmbeddingBag(9, 4, mode='sum', include_last_offset=True)",
        *(integers(9, 7), normal(7)),
        call=f"layer(x, {OFFSETS}, y)",
    ),
    row(
        "nn.CTCLoss(zero_infinity=True)",
        *(normal(6, 3, 5), integers(5, 9, low=1)),
        call="layer(x.log_softmax(2), y, torch.tensor([6, 5, 2]), torch.tensor([3, 2, 4]))",
    ),
    row(
        "nn.GaussianNLLLoss(full=True, eps=0.2)",
        X,
        X,
        SHARES,
        call="layer(x, y, z), layer(x, y, z[:, 0]), layer(x, y, 2.0)",
    ),
    row("nn.PoissonNLLLoss(full=True)", X, uniform(6, 5, high=4), constants=(1,)),
    row("nn.PoissonNLLLoss(log_input=False)", SHARES, SHARES),
    row("nn.MultiMarginLoss(2, 0.5, torch.arange(1.0, 6.0))", X, integers(5, 6)),
    row("nn.MultiLabelSoftMarginLoss(torch.arange(1.0, 6.0))", X, SHARES, constants=(1,)),
]

CALLS = [
    row("torch.cdist(x, y), torch.cdist(x, y, compute_mode='use_mm_for_euclid_dist')", normal(2, 30, 5), X),
    row("torch.var(x, False), x.std(True), torch.var_mean(x, False), torch.std_mean(x, False), x.var(0, False)", X),
    row(
        "x @ y, x[0] @ y[0], torch.einsum('ij,bjk->bik', x, y), torch.bmm(y, y), x[0].dot(x[1])",
        integers(99, 3, 4),
        integers(99, 2, 4, 4),
    ),
    row("torch.logit(x, 0.2), x.arccos(), torch.bucketize(x, torch.linspace(0, 1, 5)), torch.logdet(x.T @ x)", SHARES),
    row("torch.linalg.cross(x, y), torch.searchsorted(x.detach().sort()[0], y, side='right')", *[normal(3, 3)] * 2),
    row("[torch.linalg.norm(x, n, (2, 0), True) for n in ('fro', 'nuc', 1, -1, 2, torch.inf)]", normal(3, 2, 4)),
    row(
        "torch.linalg.pinv(x), torch.linalg.matrix_rank(x.T @ x[:, :1] @ x[:1]), torch.linalg.qr(x)", X, tolerance=1e-3
    ),
    row("(y := torch.linalg.svd(x)).U[:, :5] * y.S @ y.Vh, (y.U @ y.U.T).detach(), torch.linalg.eigvalsh(x @ x.T)", X),
    row(
        "torch.linalg.solve(x + 4 * torch.eye(4), y), torch.linalg.solve(x + 4 * torch.eye(4), y[..., 0])",
        SQUARES,
        SQUARES,
    ),
    row("torch.linalg.solve_triangular(x, y, upper=True, left=False, unitriangular=True)", SQUARES, SQUARES),
    row("[getattr(torch.special, name)(x) for name in ('entr', 'ndtr', 'ndtri', 'sinc', 'expit', 'gammaln')]", SHARES),
]
