"""Train and test a model, e.g. `python train.py datamodule=bpr`. The same as `freshbatch`."""

from freshbatch.cli import main

if __name__ == "__main__":
    main()
