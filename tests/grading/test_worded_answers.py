"""Model-labelled cases. Each is an output, a reference, its label and perhaps a question."""

import json
from pathlib import Path

from opencompass_fastvllm.grading.grader import Answer, grade_answer

CASES = Path(__file__).parents[1] / "fixtures/worded_answers.jsonl"


def test_each_case_gets_its_label():
    misread = []
    for text, gold, label, *question in map(json.loads, CASES.read_bytes().splitlines()):
        grade = grade_answer(Answer(text), gold, None, question="".join(question))
        if (grade.correct, grade.problem) != (label, ""):
            misread.append((text, grade))
    assert misread == []
