"""IMO-AnswerBench: olympiad problems with short answers, many of them sets or functions."""

from opencompass_fastvllm.tasks.benchmark import (
    MATH_PROMPT_ON_QUESTION,
    Benchmark,
    DatasetConfig,
    final_answer,
)

BENCHMARK = Benchmark(
    name="imo-answerbench",
    title="IMO-AnswerBench",
    questions=400,
    repeats=1,
    tokens=20_000,
    similar_names=("imobench",),
    config=DatasetConfig("chatobj_custom/chatobj_custom_gen", "chatobj_custom_datasets"),
    prompt=MATH_PROMPT_ON_QUESTION,
    overrides={
        "abbr": "imo-answerbench",
        "path": "opencompass/IMO-Answer-Bench",
        "reader_cfg": {"input_columns": ["question"], "output_column": "answer"},
        **final_answer(),
    },
    needs_judge=True,
)
