"""Turns the exceptions that a wrong config causes into one line each."""

import errno
import re
from itertools import product
from traceback import walk_tb

from hydra.errors import HydraException, InstantiationException, MissingConfigException
from lightning.fabric.utilities.exceptions import MisconfigurationException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from torch.multiprocessing import ProcessRaisedException  # type: ignore[attr-defined]

from ..compat.trainer import is_loop_module
from ..errors import DataError
from .command import GROUPS, Command
from .overrides import key_of, values_of
from .pairs import no_such_model
from .report import one_line
from .settings import needs_extra, no_such

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SPAWNED = re.compile(r"^[\w.]+\.(?:DataError|MisconfigurationException): (.*)", re.M | re.S)


def explain(error: BaseException) -> str | None:
    """Return a one-line message, or None for an error that may be a bug and needs its traceback."""
    if isinstance(error, DataError):
        return one_line(str(error))
    if isinstance(error, InstantiationException):
        return one_line(f"{str(error).splitlines()[0]} {error.__cause__ or ''}")
    if isinstance(error, OmegaConfBaseException):
        return one_line(f"{error.full_key or 'The config'}: {str(error).splitlines()[0]}")
    if isinstance(error, MisconfigurationException) or _is_lightnings_refusal(error):
        return one_line(f"trainer: {str(error).strip()}")
    if isinstance(error, OSError) and error.filename and _raised_in(error).startswith("hydra"):
        return f"The output folder {error.filename} cannot be made: {error.strerror}."
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        file = error.filename or "A file of the output folder, the temporary folder or a cache"
        return one_line(f"{file} cannot be written: {error.strerror}. Make room, and run again.")
    if type(error).__module__.startswith("submitit."):
        cause = one_line(str(error).partition("\n")[0])
        return f"A job was cut off. Run the command again in its folder to go on. {cause}"
    if isinstance(error, ProcessRaisedException) and (match := _SPAWNED.search(str(error))):
        return one_line(match[1])
    return None


def explain_composition(error: HydraException, command: Command) -> str:
    text = str(error)
    if "hydra/launcher/joblib'" in text:
        return needs_extra("The joblib launcher", "sweep")
    if re.search(r"hydra/launcher/submitit_(slurm|local)'", text):
        return needs_extra("The submitit launcher", "cluster")
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        advice = f"Pass {group}= with one of"
        return no_such(f"There is no {group}={name}", name, error.options, advice)
    if match := re.match(r"Could not (?:override|delete from config\.) '([\w.]+)'", text):
        return _no_such_key(match[1], command) or one_line(text)
    if match := re.match(r"Ambiguous value for argument '\+*(.*?)=(.*)'", text):
        key, values = match.groups()
        return f"{key}={values} has several values. Add -m to sweep, or write '{key}=[{values}]'."
    if isinstance(error, InstantiationException):
        return explain(error) or ""
    cause = explain(error.__cause__) if error.__cause__ else None
    return one_line(f"{text.partition('Config search path')[0]} {cause or ''}")


def _no_such_key(key: str, command: Command) -> str | None:
    """Find the first combination of the command's groups that lacks `key`, and say what it has."""
    groups = [
        [f"{text.partition('=')[0]}={value}" for value in values_of(text) if isinstance(value, str)]
        or [text]
        for text in command.overrides
        if key_of(text) in GROUPS or "/" in key_of(text)
    ]
    for choices in product(*groups):
        config = command.compose(list(choices))
        node: object = config
        chosen = config.hydra.runtime.choices
        path: list[str] = []
        for name in key.split("."):
            if not isinstance(node, DictConfig):
                value = OmegaConf.select(config, ".".join(path), throw_on_resolution_failure=False)
                return f"{'.'.join(path)} is {value!r}, so there is no {key}. Set it as a whole."
            if name not in node.keys():  # noqa: SIM118 - `in` would resolve the value
                if name == "model" and not path:
                    return no_such_model(chosen)
                owner = ".".join(path) or "The config"
                owner += f"={chosen[owner]}" if owner in chosen else ""
                known = [str(one) for one in node if one not in ("_target_", "hydra")]
                return no_such(f"{owner} has no option {name}", name, known)
            path.append(name)
            node = node[name] if not OmegaConf.is_interpolation(node, name) else None
    return None


def is_from_launcher(error: BaseException) -> bool:
    """submitit ends a job from a signal handler, when its time is up or it is pre-empted."""
    return _raised_in(error).startswith("submitit.")


def _is_lightnings_refusal(error: BaseException) -> bool:
    """Lightning checks some arguments, such as val_check_interval, only once it has the data."""
    return type(error) is ValueError and is_loop_module(_raised_in(error))


def _raised_in(error: BaseException) -> str:
    """The name of the innermost module in the traceback, other than pathlib."""
    names = [frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__)]
    return next((name for name in reversed(names) if not name.startswith("pathlib")), "")
