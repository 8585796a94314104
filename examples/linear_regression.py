"""Fit a line with tt-train's names alone. Run it as `ttml run examples/linear_regression.py`."""

import ttnn  # isort: skip

import numpy as np

import ttml

FEATURES, SAMPLES, BATCH, EPOCHS = 4, 1024, 32, 5


def upload(rows):
    """Plain feature vectors are [B, 1, 1, F]."""
    return ttml.autograd.Tensor.from_numpy(rows[:, None, None], ttnn.Layout.TILE, ttnn.DataType.BFLOAT16)


np.random.seed(0)
slopes, intercept = np.float32([[2.0], [-3.0], [0.5], [1.0]]), 1.5
inputs = np.random.randn(SAMPLES, FEATURES).astype(np.float32)
targets = inputs @ slopes + intercept + 0.01 * np.random.randn(SAMPLES, 1).astype(np.float32)

context = ttml.autograd.AutoContext.get_instance()
model = ttml.models.linear_regression.create_linear_regression_model(FEATURES, 1)
config = ttml.optimizers.SGDConfig.make(lr=0.05, momentum=0.0, dampening=0.0, weight_decay=0.0, nesterov=False)
optimizer = ttml.optimizers.SGD(model.parameters(), config)

for epoch in range(EPOCHS):
    for batch in np.random.permutation(SAMPLES).reshape(-1, BATCH):
        optimizer.zero_grad()
        loss = ttml.ops.loss.mse_loss(model(upload(inputs[batch])), upload(targets[batch]), ttml.ops.ReduceType.MEAN)
        loss.backward(False)
        optimizer.step()
        context.reset_graph()
    print(f"epoch {epoch + 1}: loss {loss.to_numpy().item():.5f}")

fitted = model.parameters()
print("slopes", *(f"{slope:.2f}" for slope in fitted["LinearRegression/weight"].to_numpy().ravel()))
print(f"intercept {fitted['LinearRegression/bias'].to_numpy().item():.2f}")
