from opencompass_fastvllm.results.samples import DatasetResult, ScoredSample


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
