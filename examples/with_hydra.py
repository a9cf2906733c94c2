"""Your own Hydra app, on synthetic data: `python with_hydra.py datamodule.num_negatives=8`."""

import hydra
import lightning
from hydra.utils import instantiate
from omegaconf import DictConfig


@hydra.main(config_path="conf", config_name="config", version_base="1.3")
def main(config: DictConfig) -> None:
    datamodule = instantiate(config.datamodule)
    model = instantiate(config.model, datamodule.num_users, datamodule.num_items)
    trainer = lightning.Trainer(max_epochs=config.max_epochs, logger=False)
    trainer.fit(model, datamodule=datamodule)
    print(f"hit@10 {trainer.callback_metrics['val/hit@10']:.3f}")


if __name__ == "__main__":
    main()
