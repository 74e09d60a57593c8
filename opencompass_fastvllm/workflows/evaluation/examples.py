"""Few-shot examples: which rows they are, what the reply to each is, and where a reply ends."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from string import ascii_uppercase as LETTERS
from typing import Any

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.plugin.own_prompt import OwnPrompt, Row
from opencompass_fastvllm.prompts.base import BETWEEN_MESSAGES, text_of
from opencompass_fastvllm.prompts.encoder import Message
from opencompass_fastvllm.storage.rows import asked_in
from opencompass_fastvllm.tasks.question_prompts import ASKED, samples_of
from opencompass_fastvllm.tasks.questions import ROW, Columns, Fields, read_questions
from opencompass_fastvllm.tasks.questions.chats import IMAGE_MARK
from opencompass_fastvllm.tasks.questions.columns import bare
from opencompass_fastvllm.workflows.evaluation.request import EvalRequest

# The columns that may hold an example's worked solution.
WORKED = ("solution", "rationale", "explanation", "reasoning", "cot", "cotcontent", "解析", "解答")
MOST_WITHOUT_SHOTS = 64


def rows_of_file(
    path: str, columns: Columns, dataset: Mapping[str, Any], is_file: bool
) -> list[Row]:
    """Read a file of examples into rows that the task's template can show."""
    questions = read_questions(Path(path).expanduser(), columns).questions
    pairs = zip(samples_of(questions), questions, strict=True)
    if is_file:
        return [sample | {ROW: question.fields.to_json()} for sample, question in pairs]
    reader = dataset["reader_cfg"]
    template = dataset["infer_cfg"].get("prompt_template") or {}
    holds_messages = {"expand_column": question_column(dataset)} in template.get("messages", ())
    rows: list[Row] = []
    for sample, question in pairs:
        row = {**question.fields, **dict(zip(LETTERS, question.choices, strict=False))}
        if question.choices:
            row["options"] = list(question.choices)
            row["options_str"] = "\n".join(map("{}. {}".format, LETTERS, question.choices))
        row |= {question_column(dataset): question.text, "answer": question.answers[0]}
        if holds_messages:
            row[question_column(dataset)] = sample["messages"]
        # MATH-500's gold is its `solution`, which an example may also have.
        if reader["output_column"] not in WORKED or not row.get(reader["output_column"]):
            row[reader["output_column"]] = question.answers[0]
        rows.append(row)
    return rows


def question_column(dataset: Mapping[str, Any]) -> str:
    inputs = dataset["reader_cfg"]["input_columns"]
    names: list[str] = inputs.split() if isinstance(inputs, str) else list(inputs)
    return next((name for name in names if name in ("question", "problem")), names[0])


def choose(
    prompt: OwnPrompt, offered: Any, tested: Any, request: EvalRequest, name: str
) -> list[Row]:
    """Return the first examples that are not among the questions, whose answers they would leak."""

    def identity(row: Row) -> str:
        """Neither a system message nor the order of the choices makes it another question."""
        question, choices = prompt.asked(row)
        turns = (
            [each for each in row["messages"] if each["role"] != "system"] if ASKED in row else []
        )
        earlier, images = list(map(text_of, turns[:-1])), asked_in({"origin_prompt": turns})[1]
        words = question.replace(IMAGE_MARK, "").split()
        return json.dumps([words, sorted(choices), earlier, images])

    asked = set(map(identity, tested))
    wanted = request.shots or MOST_WITHOUT_SHOTS + 1
    rows = list(islice((row for row in offered if identity(row) not in asked), wanted))
    if len(rows) < (request.shots or 1):
        source = request.examples or f"The training split of {name}"
        raise ConfigError(
            f"{source} has {len(rows)} examples that are not among the questions of {name}. "
            f"{'Lower --shots, or give' if rows else 'Give'} --examples a file of other questions."
        )
    if len(rows) > (request.shots or MOST_WITHOUT_SHOTS):
        raise ConfigError(
            f"{request.examples} has over {MOST_WITHOUT_SHOTS} examples. Say how many to show "
            "with --shots."
        )
    return rows


def as_messages(prompt: OwnPrompt, rows: Sequence[Row], gold_column: str) -> Iterator[Message]:
    for row in rows:
        asked = [message for message in prompt.generate_item(row) if message["role"] != "system"]
        columns = Fields.from_json(row[ROW]) if ASKED in row else row
        worked = (text for name, text in columns.items() if bare(name) in WORKED and text)
        gold = row[gold_column]
        gold = str(gold[0] if isinstance(gold, list) else gold)
        yield from asked
        yield {
            "role": "assistant",
            "content": _reply(text_of(asked[-1]), str(next(worked, "")), gold),
        }


def _reply(asked: str, worked: str, gold: str) -> str:
    """Return the worked solution, if there is one, and the answer in the form that is asked for."""
    if "\n" in gold or "\\boxed" in gold or "####" in gold:  # a whole solution
        return gold
    if "\\boxed" in asked:
        final = f"\\boxed{{{gold}}}"
    elif "ANSWER:" in asked and (worked or not asked.rstrip().lower().endswith("answer:")):
        final = f"ANSWER: {gold}"
    elif re.search(r"""####["'”`]|after\W+####""", asked):  # as verl's GSM8K prompt asks
        final = f"#### {gold}"
    else:
        final = gold
    is_said = re.search(rf"(?<!\w){re.escape(final)}\W*$", worked) or "\\boxed" in worked
    return (
        worked if is_said else "\n".join([worked, final] if worked not in ("", gold) else [final])
    )


def start_of_next(opening: str, examples: Sequence[Message], has_stops: bool) -> list[str]:
    """Return a stop string for a base model, which goes on to make up questions of its own.

    Without it, the answer to one of those would be graded. `opening` is how every prompt begins.
    """
    replies = [text_of(message) for message in examples if message["role"] == "assistant"]
    opening = opening.strip().partition("\n")[0].rstrip()
    if opening:
        stop = ("\n" if opening.endswith((":", "：")) else BETWEEN_MESSAGES) + opening
    else:
        stop = "" if has_stops else BETWEEN_MESSAGES
    if stop and not any(stop in reply for reply in replies):
        return [stop]
    if not has_stops:
        raise ConfigError(
            "Nothing shows where a base model's answer ends and its own next question begins. "
            "Start --prompt with a label such as 'Question:', or give --stop."
        )
    return []
