from tests.peers.torch_face.table.row import integers, normal, row, signs, uniform

X, IMAGES, LABELS, SIGNS = normal(6, 5), normal(3, 4, 7, 6), integers(5, 6), signs(6)
WIDE = uniform(6, 8, low=-8, high=8)
WEIGHTS = "torch.arange(1.0, 6.0)"

ACTIVATIONS = """ReLU() ReLU6() SELU() SiLU() Mish() Hardsigmoid() Hardswish() Sigmoid() Tanh() LogSigmoid() Softsign()
Tanhshrink() Softmax(1) LogSoftmax(0) Softmin(-1) LeakyReLU(0.2) ELU(0.5) CELU(0.5) Hardtanh(-2,3) Threshold(1,7)
GELU() GELU('tanh') Softplus(2,5) GLU() PReLU() PReLU(8,0.1) Identity(3)"""

LAYERS = [
    *[row(f"nn.{each}", WIDE) for each in ACTIVATIONS.split()],
    row("nn.ReLU(True)", X, call="(layer(y := x * 2), y)"),
    row("nn.LeakyReLU(0.2, inplace=True)", X, call="(layer(y := x * 2), y)"),
    row("nn.Linear(40, 30)", normal(2, 3, 40)),
    row("nn.Linear(5, 3, bias=False)", normal(5)),
    row("nn.Embedding(50, 20)", integers(50, 3, 4)),
    row("nn.Embedding(4, 3, padding_idx=-1)", integers(4, 9)),
    row("nn.Conv2d(4, 30, 3, padding='same')", IMAGES),
    row("nn.Conv2d(4, 6, (3, 2), 2, 1, groups=2, bias=False)", IMAGES),
    row("nn.MaxPool2d(2, ceil_mode=True)", IMAGES),
    row("nn.AvgPool2d(3, 2, 1, count_include_pad=False)", IMAGES),
    row("nn.BatchNorm1d(5, 0.8)", X),
    row("nn.BatchNorm1d(4, momentum=None, affine=False)", normal(3, 4, 5)),
    row("nn.BatchNorm2d(4)", IMAGES),
    row("nn.BatchNorm2d(4, track_running_stats=False, bias=False)", IMAGES),
    row("nn.BatchNorm3d(2)", normal(3, 2, 2, 3, 2)),
    row("nn.LayerNorm(5)", X),
    row("nn.LayerNorm((7, 6), bias=False)", IMAGES),
    row("nn.RMSNorm(5)", X),
    row("nn.Dropout(0.3)", uniform(100, 100), random=True),
    row("nn.Dropout1d(0.3)", uniform(100, 50, 2), random=True),
    row("nn.Dropout2d(0.3)", uniform(100, 50, 2, 2), random=True),
    row("nn.Dropout3d(0.3)", uniform(100, 50, 1, 2, 1), random=True),
    row("nn.Flatten()", IMAGES),
    row("nn.Unflatten(1, (2, 2))", IMAGES),
    row("nn.CosineSimilarity()", X, X),
    row("nn.PairwiseDistance()", X, X),
    # Containers
    row("nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 2))", X),
    row("nn.Sequential(*[nn.Linear(5, 5)] * 2)", X),
    row("nn.ModuleList([nn.Linear(5, 5), None, nn.Linear(5, 2)])", X, call="layer[-1](layer[:1][0](x)), layer[1]"),
    row("nn.ModuleDict({'b': nn.Linear(5, 5), 'a': nn.Linear(5, 2)})", X, call="layer.a(layer['b'](x))"),
    row("nn.ParameterList([torch.ones(5), nn.Parameter(torch.zeros(5))])", X, call="x * layer[0] + layer[-1]"),
    row("nn.ParameterDict({'b': torch.ones(5), 'a': torch.zeros(5)})", X, call="x * layer.b + layer['a']"),
    row("nn.DataParallel(nn.Linear(5, 2))", X),
    # Losses
    row("nn.MSELoss()", X, X),
    row("nn.MSELoss(size_average=False)", X, X),
    row("nn.L1Loss(reduction='none')", X, X),
    row("nn.SmoothL1Loss(beta=0.5)", X, X),
    row("nn.HuberLoss(delta=0.5)", X, X),
    row("nn.KLDivLoss(reduction='batchmean')", X, uniform(6, 5)),
    row(f"nn.NLLLoss({WEIGHTS}, ignore_index=1)", X, LABELS),
    row("nn.CrossEntropyLoss(label_smoothing=0.1)", X, LABELS),
    row(f"nn.CrossEntropyLoss({WEIGHTS}, reduction='sum')", X, uniform(6, 5)),
    row("nn.BCELoss()", uniform(6, 5), uniform(6, 5), constants=(1,)),
    row(f"nn.BCEWithLogitsLoss(pos_weight={WEIGHTS})", X, uniform(6, 5), constants=(1,)),
    row("nn.SoftMarginLoss()", normal(6), SIGNS, constants=(1,)),
    row("nn.MarginRankingLoss(0.3)", normal(6), normal(6), SIGNS, constants=(2,)),
    row("nn.HingeEmbeddingLoss(0.3)", normal(6), SIGNS, constants=(1,)),
    row("nn.CosineEmbeddingLoss(0.1)", X, X, SIGNS, constants=(2,)),
    row("nn.TripletMarginLoss(swap=True)", X, X, X),
]
