"""Opens the study that `hydra.sweeper.storage` keeps, and adds finished trials to it."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import optuna
from sqlalchemy import make_url
from sqlalchemy.exc import SQLAlchemyError

from ...errors import DataError
from ..files import set_aside

TRIAL_ID = "freshbatch_trial"  # the user attribute by which a trial is known to be in a study


class StoredStudy:
    """It only ever gets finished trials, so a search that is killed leaves none running in it."""

    def __init__(self, storage: Any, name: str | None) -> None:
        self._storage = _opened(storage) if isinstance(storage, str) else storage
        self._name, self._study = name, None
        if storage is not None and name in optuna.get_all_study_names(self._storage):
            self._study = optuna.load_study(study_name=name, storage=self._storage)

    @property
    def direction(self) -> str | None:
        return None if self._study is None else str(self._study.direction.name.lower())

    def trials(self) -> list[Any]:
        trials = [] if self._study is None else self._study.get_trials(deepcopy=False)
        return [trial for trial in trials if trial.state.is_finished()]

    def add(self, trials: Iterable[Any], direction: str) -> None:
        if self._study is None:
            self._study = optuna.create_study(
                study_name=self._name,
                storage=self._storage,
                direction=direction,
                load_if_exists=True,
            )
        if self.direction != direction:
            raise DataError(
                f"The study {self._name} is set to {self.direction}, and this search would "
                f"{direction}. Choose another hydra.sweeper.study_name."
            )
        known = {trial.user_attrs.get(TRIAL_ID) for trial in self.trials()}
        self._study.add_trials([own for own in trials if own.user_attrs[TRIAL_ID] not in known])


def _opened(url: str) -> Any:
    try:
        return optuna.storages.RDBStorage(url)
    except RuntimeError as error:  # the tables are those of another release of Optuna
        address = make_url(url)
        if address.get_backend_name() != "sqlite" or "storage upgrade" not in str(error):
            # Others may be using a server with their own Optuna, so that choice is the user's.
            raise DataError(f"hydra.sweeper.storage: {error}") from error
    except (SQLAlchemyError, ImportError, optuna.exceptions.StorageInternalError) as error:
        raise DataError(f"hydra.sweeper.storage cannot be opened: {error}") from error
    path = Path(str(address.database))
    backup = path.with_name(f"{path.name}.before-upgrade")
    set_aside(backup)
    shutil.copyfile(path, backup)
    optuna.storages.RDBStorage(
        url, skip_compatibility_check=True, skip_table_creation=True
    ).upgrade()
    print(f"The study was upgraded for Optuna {optuna.__version__}. Its earlier form is {backup}.")
    return optuna.storages.RDBStorage(url)
