"""This project's own DataModules."""

from freshbatch import BPRDataModule


class Clicks(BPRDataModule):
    """Says when the negatives change."""

    def on_train_epoch_end(self) -> None:
        super().on_train_epoch_end()
        print("Fresh negatives for the next epoch")
