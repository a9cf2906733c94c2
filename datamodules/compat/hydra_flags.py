"""Separates Hydra's flags from the overrides on a command line, before Hydra reads it."""

from argparse import ArgumentParser, Namespace

from .feature import Feature, look_up

_PARSER = "hydra._internal.utils:get_args_parser()"
FLAG_PARSER = Feature(
    "The command knows only the flags of Hydra 1.3. Write the value of any other as --flag=value.",
    (_PARSER,),
)
_FLAGS_WITH_VALUES = (
    ("--cfg", "-c"),
    ("--package", "-p"),
    ("--config-path", "-cp"),
    ("--config-name", "-cn"),
    ("--config-dir", "-cd"),
    ("--experimental-rerun",),
)


def parse_flags(arguments: list[str]) -> Namespace:
    """Return the flags under Hydra's names for them, and the other arguments as `overrides`.

    Unlike Hydra itself, this accepts a flag between two overrides, as in "a=1 -m b=2".
    """
    if FLAG_PARSER.is_available():
        parser: ArgumentParser = look_up(None, _PARSER)()
        return parser.parse_intermixed_args(arguments)
    parser = ArgumentParser(add_help=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--run", "-r", action="store_true")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--resolve", action="store_true")
    parser.add_argument("--shell-completion", "-sc", action="store_true")
    parser.add_argument("--info", "-i", nargs="?", const="all")
    for spellings in _FLAGS_WITH_VALUES:
        parser.add_argument(*spellings)
    return parser.parse_known_intermixed_args(arguments)[0]  # Hydra will judge the unknown ones
