"""A plain PyTorch script, which learns whether a point is inside a ball. Run it with `ttml run --torch`."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
points = torch.randn(4096, 8)
inside = (points.square().sum(dim=1) < 8).long()
loader = DataLoader(TensorDataset(points, inside), batch_size=64, shuffle=True)

model = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for epoch in range(3):
    for inputs, labels in loader:
        loss = nn.functional.cross_entropy(model(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        accuracy = (model(points).argmax(dim=1) == inside).float().mean()
    print(f"epoch {epoch + 1}: accuracy {accuracy:.3f}")
