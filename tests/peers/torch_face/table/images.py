from tests.peers.torch_face.table.row import normal, row

BY_AXES = {1: normal(3, 4, 9), 2: normal(3, 4, 7, 6), 3: normal(2, 4, 5, 4, 3)}
IMAGES = BY_AXES[2]

OF_ANY_AXES = """Conv{n}d(4,6,3,2,1,groups=2) Conv{n}d(4,3,2,padding='same',padding_mode='reflect')
ConvTranspose{n}d(4,6,3,2,1,1) MaxPool{n}d(2,ceil_mode=True) MaxPool{n}d(3,2,1,return_indices=True)
AvgPool{n}d(3,2,1,True,False) AdaptiveAvgPool{n}d(1) AdaptiveAvgPool{n}d(4) AdaptiveMaxPool{n}d(2,return_indices=True)
InstanceNorm{n}d(4) InstanceNorm{n}d(4,affine=True,track_running_stats=True) ReflectionPad{n}d(2)
ReplicationPad{n}d(3) CircularPad{n}d(1) ZeroPad{n}d(1) ConstantPad{n}d(1,2.5) Upsample(scale_factor={n}.5)"""
OF_IMAGES = """Conv2d(4,3,3,padding=(1,2),padding_mode='circular') GroupNorm(2,4) GroupNorm(1,4,affine=False)
LocalResponseNorm(2,0.5) Upsample((9,4),mode='bicubic',align_corners=True) UpsamplingNearest2d(scale_factor=(2,3))
Upsample(scale_factor=1.3,mode='bilinear',recompute_scale_factor=True) UpsamplingBilinear2d(scale_factor=2)
PixelShuffle(2) ChannelShuffle(2) Unfold(3,padding=1) ZeroPad2d((1,0,-1,2)) ReflectionPad2d((-1,2,0,1))"""

LAYERS = [
    *[row(f"nn.{each.format(n=n)}", x) for n, x in BY_AXES.items() for each in OF_ANY_AXES.split()],
    *[row(f"nn.{each}", IMAGES) for each in OF_IMAGES.split()],
    *[
        row(f"nn.MaxUnpool{n}d(2)", normal(2, 3, *[4] * n), call=f"layer(*F.max_pool{n}d(x, 2, return_indices=True))")
        for n in BY_AXES
    ],
    row("nn.MaxUnpool2d(2)", IMAGES, call="layer(*F.max_pool2d(x, 2, return_indices=True), output_size=x.shape)"),
    row("nn.AvgPool3d(2, divisor_override=3)", BY_AXES[3]),
    row("nn.ConvTranspose2d(4, 2, 3, 2, bias=False)", IMAGES, call="layer(x, output_size=(16, 13)), layer(x[0])"),
    row("nn.InstanceNorm2d(4, affine=True)", normal(4, 5, 3)),
    row("nn.PixelUnshuffle(2)", normal(2, 3, 4, 6)),
    row("nn.Fold((4, 3), 2)", normal(2, 8, 6)),
    # A convolution leaves its channels innermost in memory, which the layers after it follow.
    *[
        row(f"nn.Sequential(nn.Conv2d(4, 6, 1), nn.{each})", IMAGES)
        for each in ("GroupNorm(2, 6)", "ReflectionPad2d(2)", "Upsample(scale_factor=2, mode='bilinear')")
    ],
    row("nn.utils.weight_norm(nn.Conv1d(4, 20, 3))", BY_AXES[1]),
    row("nn.utils.weight_norm(nn.Linear(9, 20), dim=None)", BY_AXES[1]),
    row("nn.utils.spectral_norm(nn.Linear(9, 20), n_power_iterations=2)", BY_AXES[1], call="layer(x) + layer(-x) / 2"),
    row("nn.utils.spectral_norm(nn.ConvTranspose2d(4, 6, 3))", IMAGES),
]

CALLS = [
    row("F.upsample(x, scale_factor=2), F.upsample_bilinear(x, 5), F.fold(F.unfold(x, 2), (7, 6), 2)", IMAGES),
    row("[F.interpolate(x, n, mode=m) for n in range(1, 40) for m in ('nearest', 'nearest-exact')]", normal(1, 1, 14)),
    row("x.unfold(2, 3, 2), x.median(), x.median(1), x.cumprod(2), x.quantile(0.3), x.norm(3), x.norm(-1, 1)", IMAGES),
    row("(x * 1).index_add_(1, torch.tensor([0, 0]), x[:, 2:]), (x * 1).index_fill_(0, torch.tensor([1]), 2)", IMAGES),
]
