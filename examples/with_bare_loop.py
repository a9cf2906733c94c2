"""Plain torch, on synthetic data."""

import torch

from freshbatch import BPRDataModule
from models import DotProduct

if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    datamodule = BPRDataModule(device=device)
    model = DotProduct(datamodule.num_users, datamodule.num_items).to(device)
    optimizer = model.configure_optimizers()
    loader = datamodule.train_dataloader()
    for _ in range(2):
        for batch in loader:  # each pass is the next epoch
            optimizer.zero_grad()
            (loss := model(batch)).backward()
            optimizer.step()
    print(f"loss {loss:.3f} after {len(loader)} batches an epoch")
