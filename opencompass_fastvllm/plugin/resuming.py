"""Reads from OpenCompass's configs what the `resume` package compares a run folder with."""

from typing import Any

from opencompass_fastvllm.plugin.config import data_file
from opencompass_fastvllm.settings import identity
from opencompass_fastvllm.settings.model import ModelSettings
from opencompass_fastvllm.storage.origins import Origin


def origin_for(name: str, model: Any, dataset: Any, files: identity.Settings) -> Origin:
    settings = ModelSettings.parse(model)
    return Origin(
        paths=settings.paths,
        files=files,
        model=identity.of_model(settings, dataset, name),
        dataset=identity.of_dataset(dataset, data_file(dataset)),
        scoring=identity.of_scoring(model, dataset),
        answers_recorded=True,
    )
