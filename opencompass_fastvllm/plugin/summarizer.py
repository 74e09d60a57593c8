"""OpenCompass's summary files, for a run whose models have different numbers of repeats."""

from typing import Any

from opencompass.summarizers import DefaultSummarizer
from opencompass.utils import model_abbr_from_cfg


class PerModelSummarizer:
    """Writes one summary for each model.

    OpenCompass puts the number of repeats into a metric's name, and its summarizer fails if two
    models have different names for one dataset.
    """

    def __init__(self, config: Any) -> None:
        self._config = config

    def summarize(self, time_str: str) -> None:
        for model in self._config["models"]:
            own = {key: self._config[key] for key in ("datasets", "work_dir")} | {"models": [model]}
            DefaultSummarizer(own).summarize(time_str=f"{time_str}_{model_abbr_from_cfg(model)}")
