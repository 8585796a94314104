from tests.peers.torch_face.table.row import normal, row

X, MEMORY = normal(5, 3, 8), normal(4, 3, 8)
PADDING = "(torch.arange({}) >= torch.tensor([[4], [2], [3]]))"
CAUSAL = "nn.Transformer.generate_square_subsequent_mask(5)"
PACKED = "nn.utils.rnn.pack_padded_sequence(x, [2, 4, 3], enforce_sorted=False)"

LAYERS = [
    *[row(f"nn.{kind}(8, 6)", X, call="layer(x), layer(x[:, 0])") for kind in ("RNN", "LSTM", "GRU")],
    *[
        row(f"nn.{kind}Cell(8, 6)", X, call="layer(x[1], layer(x[0])), layer(x[0, 0])")
        for kind in ("RNN", "LSTM", "GRU")
    ],
    row("nn.RNNCell(8, 6, False, 'relu')", normal(8), normal(6)),
    row("nn.RNN(8, 6, 2, 'relu', False, True)", X, normal(2, 5, 6)),
    row("nn.LSTM(8, 6, 2, bidirectional=True)", X, normal(4, 3, 6), normal(4, 3, 6), call="layer(x, (y, z))"),
    row("nn.LSTM(8, 6, 2, batch_first=True)", X, call="layer(x)[1][1]"),
    row("nn.LSTM(8, 6, 2, dropout=1.0)", X),
    row("nn.GRU(8, 6)", X, normal(1, 3, 6), call="layer(x, y)[1]"),
    *[
        row(
            f"nn.{each}, bidirectional=True)", X, call=f"nn.utils.rnn.pad_packed_sequence((y := layer({PACKED}))[0]), y"
        )
        for each in ("RNN(8, 6", "GRU(8, 6, 2", "LSTM(8, 6, batch_first=True", "LSTM(8, 6, 2, proj_size=4")
    ],
    row("nn.GRU(8, 6)", X, normal(1, 3, 6), call=f"layer({PACKED}, y)"),
    row("nn.MultiheadAttention(8, 2)", X, call="layer(x, x, x), layer(*[x[:, 0]] * 3, average_attn_weights=False)"),
    row("nn.MultiheadAttention(8, 2, bias=False)", X, call=f"layer(x, x, x, None, False, {CAUSAL}, is_causal=True)"),
    row("nn.MultiheadAttention(8, 4, batch_first=True)", X, normal(20, 3, 3), call="layer(x, x, x, None, False, y)"),
    row(
        "nn.MultiheadAttention(8, 2, add_bias_kv=True, add_zero_attn=True, kdim=5, vdim=7)",
        *(X, normal(4, 3, 5), normal(4, 3, 7)),
        call=f"layer(x, y, z, {PADDING.format(4)}, attn_mask=torch.eye(5, 4).bool())",
    ),
    row("nn.TransformerEncoderLayer(8, 2, 16, 0.0)", X, call=f"layer(x, {CAUSAL} < 0, {PADDING.format(5)})"),
    row("nn.TransformerEncoderLayer(8, 2, 16, 0.0, 'gelu', batch_first=True, norm_first=True)", X),
    row("nn.TransformerDecoderLayer(8, 2, 16, 0.0, norm_first=True, bias=False)", X, MEMORY),
    row("nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, 0.0), 2)", X, call=f"layer(x, {CAUSAL})"),
    row("nn.TransformerDecoder(nn.TransformerDecoderLayer(8, 2, 16, 0.0), 2, nn.LayerNorm(8))", X, MEMORY),
    row(
        "nn.Transformer(8, 2, 1, 2, 16, 0.0)",
        *(MEMORY, X),
        call=f"layer(x, y, tgt_mask={CAUSAL}, tgt_is_causal=True, memory_key_padding_mask={PADDING.format(4)})",
    ),
]

CALLS = [
    row("nn.utils.rnn.pad_sequence([x[:2], x, x[1:]], True, -1.0, 'left'), nn.utils.rnn.pad_sequence([x[:1], x])", X),
    row("nn.utils.rnn.unpack_sequence(y := nn.utils.rnn.pack_sequence([x, x[:3], x[2:]])), y", X),
    row(f"nn.utils.rnn.pad_packed_sequence({PACKED}, True, 7.0, total_length=6)", X),
]
