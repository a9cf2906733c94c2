"""Your own LightningModule and DataModule subclass, on synthetic data."""

import lightning

from datamodules import Clicks
from models import DotProduct

if __name__ == "__main__":
    datamodule = Clicks(batch_size=4096)  # or Clicks("clicks.csv", ...)
    model = DotProduct(datamodule.num_users, datamodule.num_items)
    trainer = lightning.Trainer(max_epochs=2, logger=False, enable_checkpointing=False)
    trainer.fit(model, datamodule=datamodule)
    print(f"hit@10 {trainer.callback_metrics['val/hit@10']:.3f}")
