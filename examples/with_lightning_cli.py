"""LightningCLI, on synthetic data: `python with_lightning_cli.py fit --trainer.max_epochs=2`."""

from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from freshbatch import BPRDataModule
from models import DotProduct


class CLI(LightningCLI):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        for size in ("num_users", "num_items"):
            parser.link_arguments(f"data.{size}", f"model.{size}", apply_on="instantiate")


if __name__ == "__main__":
    cli = CLI(DotProduct, BPRDataModule, seed_everything_default=0)
    print(f"hit@10 {cli.trainer.callback_metrics['val/hit@10']:.3f}")
