"""Fabric, on synthetic data. With `fabric run --devices=2 with_fabric.py`, ranks share epochs."""

import lightning

from freshbatch import BPRDataModule
from models import DotProduct

if __name__ == "__main__":
    fabric = lightning.Fabric()
    datamodule = BPRDataModule(device=fabric.device)
    module = DotProduct(datamodule.num_users, datamodule.num_items)
    model, optimizer = fabric.setup(module, module.configure_optimizers())
    loader = datamodule.train_dataloader()  # needs no fabric.setup_dataloaders
    for _ in range(2):
        for batch in loader:
            optimizer.zero_grad()
            fabric.backward(loss := model(batch))
            optimizer.step()
    fabric.print(f"loss {loss:.3f} after {len(loader)} batches an epoch")
