"""Configs and checkpoints name `LexicalBaseline` by this module's path, so it must stay."""

from .fever.retriever import LexicalBaseline

__all__ = ["LexicalBaseline"]
