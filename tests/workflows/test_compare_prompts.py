import json
from pathlib import Path

import pytest

from tests.support.commands import fastvllm
from tests.workflows.test_eval import answering, scores  # noqa: F401

pytestmark = pytest.mark.usefixtures("answering")


def compared(*sides):
    result = fastvllm("compare", *sides, "--json")
    return json.loads(result.stdout) if result.exit_code == 0 else result.stderr


def test_a_files_questions_pair_across_prompts_and_others_do_not(path, engine):
    Path("q.csv").write_text("question,answer\nA?,204\nB?,204\nC?,7\n")
    scores(path, "q.csv")
    engine.answer = lambda _: engine.tokenizer.encode(r"\boxed{7}")
    Path("q.csv").write_text("question,answer\nC?,7\nB?,204\nOther?,204\n")
    scores(path, "q.csv", "--prompt", "Solve {question}", "--repeats", "2", "--temperature", "1")
    Path("q.csv").write_text("question,answer\nX?,204\nY?,204\nZ?,7\n")
    scores(path, "q.csv", "--system", "S")
    plain, own, others = sorted(Path("outputs/eval").iterdir())
    found = compared(plain, own)
    [row] = found["comparisons"]
    assert [row[key] for key in ("questions", "gained", "lost", "only_in_b")] == [2, 1, 1, 1]
    about_the_prompt = [change for change in row["settings"] if "prompt" in change]
    assert len(about_the_prompt) == 1 and "Solve {question}" in about_the_prompt[0]
    assert found["notes"] == ["The prompts of q differ. Questions pair by their saved rows."]
    assert "Nothing can be compared" in compared(plain, others)


def test_a_catalogue_task_pairs_even_without_its_saved_rows(path, public_data):
    scores(path, "gsm8k", "--limit", "4")
    scores(path, "gsm8k", "--limit", "3", "--system", "Be brief.", "--prompt", "问题：{question}")
    both = sorted(Path("outputs/eval").iterdir())
    for evidence in ("saved rows", "order and words"):
        found = compared(*both)
        assert found["comparisons"][0]["questions"] == 3 and evidence in found["notes"][0]
        for file in both[0].rglob("*.arrow"):
            file.unlink()


def test_files_pair_by_words_only_if_every_question_is_the_same():
    questions = ["How many legs do two cats have?", "What is twice the number four?", "Cube of 2?"]

    def file(name, template, texts):
        rows = (dict(prompt=template % text, text=r"\boxed{8}", gold=8) for text in texts)
        Path(name).write_text("\n".join(map(json.dumps, rows)))
        return name

    a = file("a.jsonl", "%s Think.", questions)
    assert compared(a, file("b.jsonl", "Q: %s", questions))["comparisons"][0]["questions"] == 3
    for texts in (questions[::-1], [*questions[:2], "Half of 16?"]):
        assert "Nothing can be compared" in compared(a, file("b.jsonl", "Q: %s", texts))
