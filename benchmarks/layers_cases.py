"""The layers that layers_against_torch.py compares: our code, PyTorch's, and the input's shape."""

AGREEMENT = [
    ("Conv(6, (3,), 2, 2, dilation=2, groups=2)", "Conv1d(4, 6, 3, 2, 2, 2, 2)", (2, 11, 4)),
    ("Conv(6, (3, 2), (2, 1), (1, 0))", "Conv2d(4, 6, (3, 2), (2, 1), (1, 0))", (2, 7, 8, 4)),
    ("Conv(8, (3, 3), 2, 1, groups=4)", "Conv2d(4, 8, 3, 2, 1, groups=4)", (2, 7, 8, 4)),
    ("Conv(4, (3, 3), 1, 'SAME', groups=4)", "Conv2d(4, 4, 3, 1, 'same', groups=4)", (2, 7, 8, 4)),
    ("Conv(6, (2, 3, 2), dilation=2)", "Conv3d(4, 6, (2, 3, 2), dilation=2)", (2, 5, 6, 7, 4)),
    (
        "CausalConv(6, 3, dilation=4)",
        "Sequential(ZeroPad1d((8, 0)), Conv1d(4, 6, 3, dilation=4))",
        (2, 11, 4),
    ),
    ("ConvTranspose(6, (4, 4), 2, 'SAME')", "ConvTranspose2d(4, 6, 4, 2, 1)", (2, 5, 6, 4)),
    ("ConvTranspose(6, (2, 2), 2)", "ConvTranspose2d(4, 6, 2, 2)", (2, 5, 6, 4)),
    (
        "ConvTranspose(6, (3, 2), (2, 3), (1, 2), output_padding=(1, 2), groups=2, dilation=(2, 1))",
        "ConvTranspose2d(4, 6, (3, 2), (2, 3), (1, 2), (1, 2), 2, dilation=(2, 1))",
        (2, 5, 6, 4),
    ),
    ("ConvTranspose(4, (5,), 3, 1, groups=4)", "ConvTranspose1d(4, 4, 5, 3, 1, 0, 4)", (2, 7, 4)),
    ("ConvTranspose(6, (3, 3, 3), 2, 1)", "ConvTranspose3d(4, 6, 3, 2, 1)", (2, 3, 4, 5, 4)),
    ("Upsample((2, 3))", "Upsample(scale_factor=(2, 3))", (2, 5, 6, 4)),
    ("Upsample(3, 'linear')", "Upsample(scale_factor=3, mode='linear')", (2, 5, 4)),
    ("Upsample(2, 'linear')", "Upsample(scale_factor=2, mode='bilinear')", (2, 5, 6, 4)),
    ("Upsample(4, 'linear')", "Upsample(scale_factor=4, mode='trilinear')", (2, 1, 3, 4, 4)),
    ("GroupNorm(2)", "GroupNorm(2, 6)", (2, 5, 6, 6)),
    ("GroupNorm(2)", "GroupNorm(2, 8)", (3, 8)),
]

SPEED = [
    ("Conv(64, (3, 3), 1, 1)", "Conv2d(64, 64, 3, 1, 1)", (16, 32, 32, 64)),
    ("Conv(128, (4, 4), 2, 1)", "Conv2d(64, 128, 4, 2, 1)", (32, 32, 32, 64)),
    ("Conv(32, (3, 3, 3), 1, 1)", "Conv3d(16, 32, 3, 1, 1)", (2, 24, 24, 24, 16)),
    ("Conv1d(64, 3, dilation=8)", "Conv1d(64, 64, 3, dilation=8)", (32, 512, 64)),
    ("ConvTranspose(256, (4, 4))", "ConvTranspose2d(100, 256, 4)", (64, 1, 1, 100)),
    ("ConvTranspose(128, (4, 4), 2, 1)", "ConvTranspose2d(256, 128, 4, 2, 1)", (32, 8, 8, 256)),
    ("ConvTranspose(3, (4, 4), 2, 1)", "ConvTranspose2d(64, 3, 4, 2, 1)", (32, 32, 32, 64)),
    ("ConvTranspose(64, (2, 2), 2)", "ConvTranspose2d(128, 64, 2, 2)", (8, 32, 32, 128)),
    ("Conv(128, (3, 3), 1, 1, groups=8)", "Conv2d(128, 128, 3, 1, 1, 1, 8)", (16, 28, 28, 128)),
    ("Conv(128, (3, 3), 1, 1, groups=32)", "Conv2d(128, 128, 3, 1, 1, 1, 32)", (16, 28, 28, 128)),
    ("Conv(144, (3, 3), 1, 1, groups=144)", "Conv2d(144, 144, 3, 1, 1, 1, 144)", (16, 28, 28, 144)),
    ("Conv(144, (3, 3), 2, 1, groups=144)", "Conv2d(144, 144, 3, 2, 1, 1, 144)", (16, 28, 28, 144)),
    ("Conv(96, (7, 7), 1, 3, groups=96)", "Conv2d(96, 96, 7, 1, 3, 1, 96)", (16, 28, 28, 96)),
    ("GroupNorm(8)", "GroupNorm(8, 64)", (16, 32, 32, 64)),
    ("Upsample()", "Upsample(scale_factor=2)", (16, 32, 32, 64)),
    ("Upsample(2, 'linear')", "Upsample(scale_factor=2, mode='bilinear')", (16, 32, 32, 64)),
]
