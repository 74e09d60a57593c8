"""The prompt template behind `--system`, `--prompt` and `--examples`. Saved configs name it."""

import copy
import json
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import takewhile
from string import ascii_uppercase as LETTERS
from typing import Any

from opencompass.registry import ICL_PROMPT_TEMPLATES

from opencompass_fastvllm.plugin import hooks
from opencompass_fastvllm.plugin.messages import to_messages
from opencompass_fastvllm.prompts.base import text_of
from opencompass_fastvllm.prompts.encoder import Message
from opencompass_fastvllm.settings.values import plain
from opencompass_fastvllm.tasks import templates
from opencompass_fastvllm.tasks.question_prompts import ASKED, lettered
from opencompass_fastvllm.tasks.questions import ROW, Fields
from opencompass_fastvllm.tasks.questions.chats import around_images, messages_in
from opencompass_fastvllm.text_files import encodable

Row = Mapping[str, Any]


class OwnPrompt:
    """A task's prompt with the user's changes, as chat messages.

    Args:
        original: The config of the task's own template.
        system: The system message, in place of any that the task has.
        template: The question's text, in place of the task's. See docs/own-evaluation.md.
        examples: Messages that come before the question.
        frame: A text to put before the question, and one to put after it.
        question_column: The column that `{question}` stands for, if none has that name.
    """

    def __init__(
        self,
        original: Mapping[str, Any],
        system: str | None = None,
        template: str | None = None,
        examples: Sequence[Message] = (),
        frame: Sequence[str] = (),
        question_column: str = "question",
    ) -> None:
        self._original = ICL_PROMPT_TEMPLATES.build(plain(original))
        self._parser = hooks.template_parser(None)
        self._system, self._template, self._frame = system, template, frame
        self._examples, self._question_column = plain(examples), question_column
        self.ice_token = self._original.ice_token  # OpenCompass's retrievers read it

    def generate_item(self, entry: Row, **options: Any) -> list[Message]:
        """Return one row's messages. OpenCompass calls this."""
        item = self._original.generate_item(entry, **options)
        *earlier, last = to_messages(self._parser.parse_template(item, "gen"))
        if self._template is not None:
            text = templates.fill(self._template, partial(_value_of, self.columns(entry)))
            last = _with_text(last, encodable(text))
            # A file's earlier messages are its data. A task's belong to the replaced prompt.
            earlier = earlier if ASKED in entry else []
        if self._frame:
            last = _with_text(last, text_of(last).strip().join(self._frame))
        system = list(takewhile(lambda message: message["role"] == "system", earlier))
        rest = earlier[len(system) :]
        if self._system is not None:
            system = [{"role": "system", "content": self._system}]
        return [*system, *copy.deepcopy(self._examples), *rest, last]

    def columns(self, entry: Row) -> Fields:
        """Return what a template may name: the row's columns, `question` and any `choices`."""
        question, choices = self.asked(entry)
        found = Fields.from_json(entry[ROW]) if ASKED in entry else Fields(entry)
        found.update({name: question for name, value in found.items() if messages_in(value)})
        if not isinstance(found.get("question"), str):
            found["question"] = question
        if choices:
            found["choices"] = lettered(choices)
        return found

    def asked(self, entry: Row) -> tuple[str, list[str]]:
        """Return a row's question and its choices."""
        if ASKED in entry:
            question, choices = json.loads(entry[ASKED])
            return question, choices
        choices = [entry[letter] for letter in takewhile(entry.__contains__, LETTERS)]
        if isinstance(listed := entry.get("options", entry.get("choices")), list):
            choices = [item for item in listed if item != "N/A"]  # MMLU-Pro's padding
        question = entry.get(self._question_column, "")
        if messages := messages_in(question):  # as in MMMU-Pro
            question = text_of(messages[-1])
        return str(question), [str(item) for item in choices]


def _value_of(columns: Fields, name: str) -> Any:
    """Choices or a nested field that only other rows have are empty, as an empty cell is."""
    may_lack = name == "choices" or name.partition(".")[0] in columns
    return columns.get(name) if may_lack else columns[name]


def _with_text(message: Message, text: str) -> Message:
    """Replace a message's text, and keep its images."""
    if isinstance(message["content"], str):
        return {**message, "content": text}
    images = [block for block in message["content"] if block["type"] != "text"]
    return {**message, "content": around_images(text, images)}
