"""The evaluator of the built-in IFBench. Saved configs name this module."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from opencompass.datasets import IFBenchEvaluator
from opencompass.datasets.IFBench.instructions_registry import INSTRUCTION_DICT

from opencompass_fastvllm.errors import ConfigError

TRIAL_ANSWER = "Write some words here. Then write a few more."


class LooseIFBenchEvaluator(IFBenchEvaluator):
    """OpenCompass's rules, with the score that IFBench's authors report: loose, by prompt.

    OpenCompass puts first a mean of four figures, which has no grade for each sample.
    """

    def score(
        self, predictions: Sequence[str], references: Sequence[Any], origin_prompt: Sequence[Any]
    ) -> dict[str, Any]:
        require_what_ifbench_needs(references)
        found = super().score(predictions, references, origin_prompt)
        del found["score"]
        details = [{"correct": row["is_loose_correct"]} for row in found.pop("details").values()]
        return {"accuracy": found.pop("Prompt-level-loose-accuracy"), **found, "details": details}


def require_what_ifbench_needs(references: Iterable[Mapping[str, Any]]) -> None:
    """Raise if a rule lacks a package. OpenCompass would count its rows as wrong, in silence."""
    options = {
        rule: {key: value for key, value in given.items() if value is not None}
        for reference in references
        for rule, given in zip(reference["instruction_id_list"], reference["kwargs"], strict=False)
    }
    for rule, given in options.items():
        try:
            instruction = INSTRUCTION_DICT[rule](rule)
            instruction.build_description(**given)
            instruction.check_following(TRIAL_ANSWER)
        except Exception as error:
            # OpenCompass sets a package that it cannot import to None.
            if type(error) is LookupError or "'NoneType' object has no attribute" in str(error):
                raise ConfigError(
                    "IFBench needs two packages and NLTK's data. Run `pip install emoji syllapy` "
                    "and `python -m nltk.downloader punkt_tab stopwords "
                    "averaged_perceptron_tagger_eng`."
                ) from None
