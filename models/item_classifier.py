"""Configs and checkpoints name `ItemClassifier` by this module's path, so it must stay."""

from .itemsets.classifier import ItemClassifier

__all__ = ["ItemClassifier"]
