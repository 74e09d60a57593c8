from pathlib import Path

from opencompass_fastvllm.tasks.question_prompts import samples_of
from opencompass_fastvllm.tasks.questions import Columns, read_questions

FIXTURES = Path(__file__).parents[1] / "fixtures/questions"
# Runs that were saved with these prompts must still resume, so they never change.
OPEN = "\nWork it out, and put your final answer in \\boxed{}."
CHOOSE = '\n\nWork it out, and end with a line "ANSWER: X", where X is the letter of your choice.'
CHOOSE_SEVERAL = (
    '\n\nOne or more choices are right. Work it out, and end with a line "ANSWER: X", where X is '
    "the letters of all the right choices."
)


def read(content, name="q.csv", **columns):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    found = read_questions(Path(name), Columns(**columns))
    return [question._replace(fields={}) for question in found.questions]


def prompts_and_golds(path):
    samples = samples_of(read_questions(Path(path), Columns()).questions)
    return [(sample["messages"][-1]["content"], sample["answer"]) for sample in samples]
