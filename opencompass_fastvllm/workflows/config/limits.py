"""Apply `--limit` and `--repeats` to a config's datasets."""

from collections.abc import Iterator, MutableMapping
from typing import Any

from opencompass.utils import build_dataset_from_cfg

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.resume.earlier_runs import LIMIT_KEY
from opencompass_fastvllm.settings.values import plain

Config = MutableMapping[str, Any]


def limit_rows(config: Config, rows: int) -> Iterator[str]:
    """Turn a whole config into a trial of one repeat, and yield a message about it."""
    config[LIMIT_KEY] = rows
    for group in (config, *(config.get("model_dataset_combinations") or ())):
        for dataset in group["datasets"]:
            set_repeats(dataset, 1)
            limit_questions(dataset, rows)
    yield f"each dataset is cut to {rows} rows and one repeat, so its score is only a trial"


def limit_questions(dataset: Config, questions: int | None) -> int | None:
    """Keep the first `questions` of a dataset's own range, with all their repeats.

    Return the number of rows that are left, if the dataset had to be loaded to find them.
    """
    repeats, own_range = dataset.get("n", 1), dataset["reader_cfg"].get("test_range")
    if not (questions or (own_range and repeats > 1)):
        return None
    # VLMEvalKitDataset alone applies the range before it makes the repeats.
    if repeats == 1 or "VLMEvalKitDataset" in str(dataset["type"]):
        for reader in _readers(dataset):
            first_rows = f"{_range_as_text(reader, questions)}[0:{questions}]"
            reader["reader_cfg"] = {**reader["reader_cfg"], "test_range": first_rows}
        return None
    # OpenCompass puts one repeat after another, and only then applies the range.
    kept = list(_loaded({**dataset, "n": 1, "k": 1})["idx"])[:questions]
    size = unranged_size(dataset) // repeats
    for reader in _readers(dataset):
        # A judge loads one repeat, unless its own config has them too.
        firsts = range(0, size * repeats, size) if reader.get("n", 1) == repeats else [0]
        spans = ", ".join(_as_source([first + row for row in kept]) for first in firsts)
        reader["reader_cfg"] = {**reader["reader_cfg"], "test_range": f"[0:0]+[{spans}]"}
    return len(kept) * int(repeats)


def _as_source(rows: list[int]) -> str:
    span = range(rows[0], rows[-1] + 1) if rows else range(0)
    return f"*{span if list(span) == rows else rows}"


def unranged_size(dataset: Config) -> int:
    """Return the number of rows that a dataset has without its `test_range`."""
    whole = plain(dataset)
    whole.get("reader_cfg", {}).pop("test_range", None)
    return len(_loaded(whole))


def set_repeats(dataset: Config, repeats: int) -> None:
    for reader in _readers(dataset):
        if "n" in reader or (reader is dataset and repeats > 1):
            reader["n"] = repeats
        if "k" in reader:
            reader["k"] = 1


def _readers(node: Any) -> Iterator[Config]:
    """Yield the dataset's config and each judge's copy of it, which must keep the same rows."""
    if isinstance(node, MutableMapping):
        yield from [node] if "reader_cfg" in node else []
        for value in list(node.values()):
            yield from _readers(value)


def _range_as_text(dataset: Config, rows: int | None) -> str:
    """Return `test_range` as text that can be sliced. A number there means a seeded sample."""
    given = dataset["reader_cfg"].get("test_range")
    if not given or isinstance(given, str):
        return given or ""
    return f"[0:0]+{list(_loaded(dataset)['idx'])[:rows]}"


def _loaded(dataset: Config) -> Any:
    return load(dataset).test


def load(dataset: Config) -> Any:
    try:
        return build_dataset_from_cfg(dataset)
    except Exception as error:
        name = dataset.get("abbr", "A dataset")
        raise ConfigError(f"{name} does not load: {type(error).__name__}: {error}") from error
