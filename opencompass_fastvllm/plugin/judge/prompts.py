"""What a judge is asked about one answer."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.storage.rows import asked_in
from opencompass_fastvllm.tasks.questions import Fields
from opencompass_fastvllm.tasks.templates import fill, names_in
from opencompass_fastvllm.text_files import encodable

OPENCOMPASS_CASCADE = "opencompass.configs.datasets.math.math_500_cascade_eval_rawprompt_gen_0970dd"
QUESTION, GOLD, PREDICTION = "question", "gold", "prediction"
# OpenCompass's grader prompts use these names, so that one of them can be pasted in.
ALIASES = {"problem": QUESTION, "reference": GOLD, "solution": GOLD, "answer": GOLD}

Messages = list[dict[str, str]]


class JudgePrompt:
    """OpenCompass's grader prompt, or the user's own template in its place."""

    def __init__(self, template: str | None) -> None:
        self._messages: Messages = [{"role": "user", "content": template or ""}]
        if template is None:
            cascade = import_module(OPENCOMPASS_CASCADE).cascade_evaluator
            self._messages = cascade["llm_evaluator"]["prompt_template"]["messages"]
        self._is_own = template is not None
        self._names = set(names_in(self._messages[-1]["content"], ()))
        # Beside {gold} and no {prediction}, {answer} is the model's, as it is for a scorer.
        is_models = PREDICTION not in self._names and self._names & {GOLD, "reference"}
        self._aliases = ALIASES | ({"answer": PREDICTION} if is_models else {})
        shown = {self._aliases.get(name, name) for name in self._names}
        self.shows_gold = GOLD in shown
        if PREDICTION not in shown:
            raise ConfigError(
                "The judge's prompt never shows it the model's answer. Put {prediction} in it. "
                "It can also hold {question}, {gold} and any {column}."
            )

    def check(self, columns: Fields) -> None:
        """Raise if a placeholder stands for nothing."""
        known = {QUESTION, GOLD, PREDICTION, *ALIASES, *columns, *dict(columns.flat())}
        for name in sorted(self._names - known):
            raise ConfigError(
                f"The judge's prompt has {{{name}}}, which is not {{question}}, {{gold}}, "
                f"{{prediction}} or one of the columns {', '.join(columns)}. Correct or remove it."
            )

    def messages(
        self, prompt: Any, gold: Any, prediction: str, columns: Mapping[str, Any]
    ) -> Messages:
        if isinstance(gold, list):
            gold = "\nor\n".join(map(str, gold))
        ours = {QUESTION: _question_in(prompt), GOLD: gold, PREDICTION: prediction}
        values = {alias: ours[name] for alias, name in self._aliases.items()} | ours
        if self._is_own and "solution" in columns:  # a file's worked solution is not its gold
            del values["solution"]

        known = Fields({**columns, **values})
        return [
            {**message, "content": encodable(fill(message["content"], known.__getitem__))}
            for message in self._messages
        ]


def _question_in(prompt: Any) -> str:
    """Return the text of the last user turn. Earlier ones may be examples, with their answers."""
    turns = prompt if isinstance(prompt, list) else []
    asked = [t for t in turns if isinstance(t, dict) and t.get("role") in ("user", "HUMAN")]
    return asked_in({"origin_prompt": asked[-1:] or prompt})[0]
