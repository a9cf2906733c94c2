"""Reads overrides, and mends what the shell and Hydra's grammar do to paths in them."""

import os
import re
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString, Transformer, ValueType
from hydra.errors import HydraException
from omegaconf import OmegaConf

from ..errors import DataError

_OVERRIDE = re.compile(r"([+~]*[\w.@/-]+)=(.*)", re.DOTALL)
_SOURCE_KEY = re.compile(
    r"\+*(datamodule\.((source|seeds)(\.\w+)?|predict_seeds|candidates|eval_negatives|ids"
    r"|(user|item)_features)|query\.(?!k$)\w+|ckpt_path|init_from|predictions|export)"
)
_FOLDER_KEY = re.compile(r"\+*hydra\.(run|sweep)\.dir")
# A key has two letters or more, unlike a Windows drive. Unlike a URL scheme, no "//" follows it.
_ENTRY = re.compile(r"\s*([a-z_]{2,}):(?!//)\s*(.+?)\s*", re.DOTALL)
_SWEEP_FLAGS = ("-m", "--multirun", "hydra.mode=MULTIRUN")


def repair_overrides(arguments: list[str]) -> list[str]:
    """Quote the paths of data and output. For other values that Hydra cannot parse, show how."""
    sweeping = any(argument in _SWEEP_FLAGS for argument in arguments)
    repaired, flags_seen = [], False
    for argument in _rejoin_mapping(arguments):
        match = _OVERRIDE.fullmatch(argument)
        if match and not argument.startswith("-"):
            key, value = match.groups()
            if _SOURCE_KEY.fullmatch(key):
                argument = f"{key}={_repair_source(value, sweeping)}"
            elif _FOLDER_KEY.fullmatch(key):
                argument = f"{key}={_repair_folder(value)}"
            if not _parses(argument):
                raise DataError(
                    f"Hydra cannot parse {key}={value}. Quote the value for Hydra and the whole "
                    f"for the shell: '{key}=\"{value}\"'"
                )
        elif "=" not in argument and not flags_seen and not argument.startswith(("-", "~")):
            raise DataError(f"{argument} is no override. Write key=value, as in datamodule=bpr.")
        flags_seen |= argument.startswith("-")
        repaired.append(argument)
    return repaired


def unresolved(overrides: Any) -> list[str]:
    """Copy one of Hydra's lists of overrides. Iterating over it would resolve any ${...}."""
    return list(map(str, OmegaConf.to_container(overrides) or []))


def key_of(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]


def values_of(override: str) -> list[Any]:
    """The value as Hydra reads it, or all the values of a sweep that can be listed."""
    parsed = OverridesParser.create().parse_overrides([override])[0]
    if parsed.value_type == ValueType.GLOB_CHOICE_SWEEP:  # only Hydra knows what it matches
        return []
    if parsed.is_choice_sweep() or parsed.is_range_sweep():
        values = list(parsed.sweep_iterator(Transformer.identity))
        return [value.text if isinstance(value, QuotedString) else value for value in values]
    return [] if parsed.is_sweep_override() else [parsed.value()]


def _rejoin_mapping(arguments: list[str]) -> list[str]:
    """Undo the shell's expansion of source={a:1,b:2} into source=a:1 source=b:2."""
    pieces = {
        at: match
        for at, argument in enumerate(arguments)
        if (match := _OVERRIDE.fullmatch(argument))
        and _SOURCE_KEY.fullmatch(match[1])
        and _ENTRY.fullmatch(match[2])
        and not exists(match[2])
    }
    if len(pieces) < 2:
        return arguments
    first = min(pieces)
    joined = f"{pieces[first][1]}={{{','.join(match[2] for match in pieces.values())}}}"
    rest = [argument for at, argument in enumerate(arguments) if at > first and at not in pieces]
    return [*arguments[:first], joined, *rest]


def _repair_source(value: str, sweeping: bool) -> str:
    if exists(value):
        return _quote(value)
    if _parses(f"key={value}") and not (sweeping and re.fullmatch(r"[^{\['\"(]*,.*", value)):
        return value
    if value.startswith("{") and value.endswith("}"):
        entries = [_ENTRY.fullmatch(e) for e in re.split(r",(?=\s*[a-z_]{2,}:)", value[1:-1])]
        if not all(entries):
            return value
        return "{" + ",".join(f"{e[1]}:{_repair_source(e[2], False)}" for e in entries if e) + "}"
    if sweeping and "," in value:
        return ",".join(_repair_source(choice, False) for choice in value.split(","))
    return _quote(value)


def _repair_folder(value: str) -> str:
    """Expand and quote the path of an output folder.

    Hydra would make a folder named ~, and take one named 1 or a,b for a number or a sweep.
    """
    values = values_of(f"key={value}") if _parses(f"key={value}") else []
    path = values[0] if len(values) == 1 and isinstance(values[0], str) else value
    return _quote(os.path.expanduser(path))  # noqa: PTH111 - Path would drop a leading ./


def exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))  # noqa: PTH110, PTH111 - these never raise


def _quote(text: str) -> str:
    return QuotedString(text, Quote.double).with_quotes()


def _parses(override: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([override])
    except HydraException:
        return False
    return True
