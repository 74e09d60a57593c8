from dataclasses import replace

from opencompass_fastvllm.results.samples import DatasetResult, EvaluatorScore, ScoredSample


def sample(question, repeat, correct, **fields):
    usual = dict(
        dataset="data", row=0, prompt=question, images=(), output="text", answer_start=0,
        extracted="1", gold="1", finish_reason="stop", output_tokens=10,
    )  # fmt: skip
    return ScoredSample(question=question, repeat=repeat, correct=correct, **usual | fields)


def drawn_result(draw, chances, repeats, name="data", origin=None):
    """Each question is answered rightly with its own chance."""
    samples = [
        sample(f"Q{question}", repeat, draw.random() < chance)
        for repeat in range(repeats)
        for question, chance in enumerate(chances)
    ]
    return DatasetResult(name, samples, origin)


def scored(result, metric="accuracy", value=None):
    """Add the score that an evaluator would have given."""
    score = EvaluatorScore(metric, value or result.accuracy, len(result.questions), result.repeats)
    return replace(result, evaluator_scores=(score,))


def right_on(right, name="data", questions=range(100)):
    samples = [sample(f"{name}{number}", 0, number in right) for number in questions]
    return scored(DatasetResult(name, samples, None))
