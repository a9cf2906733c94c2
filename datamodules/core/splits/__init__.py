"""Splitting into train, val and test: one base class, and one file for each rule."""

from .base import TEST, TRAIN, VAL, Parts, SplitMethod, SplitOptions, Splitter
from .by_group import GroupSplitter
from .by_time import TimeSplitter
from .per_user import PerUserSplitter
from .random import RandomSplitter
from .stratified import FoldSplitter, StratifiedSplitter
from .whole_users import INPUT, WholeUsersSplitter

__all__ = [
    "INPUT",
    "TEST",
    "TRAIN",
    "VAL",
    "FoldSplitter",
    "GroupSplitter",
    "Parts",
    "PerUserSplitter",
    "RandomSplitter",
    "SplitMethod",
    "SplitOptions",
    "Splitter",
    "StratifiedSplitter",
    "TimeSplitter",
    "WholeUsersSplitter",
]
