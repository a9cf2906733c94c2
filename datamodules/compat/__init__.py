"""Every use of a private name of Lightning or Hydra, each with a fallback.

Private means a name with an underscore, an `_internal` module, or anything in the Trainer's loops.
Each module here declares the names that it needs as a `Feature`, and checks it before using them.
Only the command line may import `hydra_flags`, because `import freshbatch` must not load Hydra.
"""

from .trainer import attached_trainer

__all__ = ["attached_trainer"]
