"""Optuna's side of a search. It is the only user of Optuna, which is slow to import."""

from collections.abc import Sequence

import optuna
from optuna.distributions import CategoricalDistribution

from vecdsl.autoschedule.steering import Setting
from vecdsl.tuning.history import History

# Trials at random before the model is used. Few draws from the model keep the search varied.
_STARTUP_TRIALS, _DRAWS = 16, 3


class Suggester:
    """It starts from what `history` holds, and adds to it."""

    def __init__(self, history: History, seed: int | None) -> None:
        self._history = history
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=_STARTUP_TRIALS, n_ei_candidates=_DRAWS, multivariate=False, seed=seed
        )
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        try:
            self._study = optuna.create_study(direction="maximize", sampler=sampler)
        finally:
            optuna.logging.set_verbosity(verbosity)
        for params, score in history.scores:
            spaces = {name: CategoricalDistribution(history.options[name]) for name in params}
            self._study.add_trial(
                optuna.trial.create_trial(params={**params}, distributions={**spaces}, value=score)
            )

    def ask(self) -> "Question":
        return Question(self._study, self._history)


class Question:
    def __init__(self, study: optuna.Study, history: History) -> None:
        self._study, self._history, self._trial = study, history, study.ask()

    def suggest(self, name: str, options: Sequence[Setting]) -> Setting:
        known = self._history.options.setdefault(name, list(options))
        chosen = self._trial.suggest_categorical(name, known)
        assert isinstance(chosen, Setting)
        return chosen

    def answer(self, score: float) -> None:
        self._study.tell(self._trial, score)
        self._history.scores.append((self._trial.params, score))
