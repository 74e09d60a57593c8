"""python -m benchmarks.bare CONFIG.json: every prompt in one LLM.generate call."""

import json
import sys
from pathlib import Path

from PIL import Image
from vllm import LLM, SamplingParams

from benchmarks import probes


def prompt_for(row: dict, tokenizer) -> dict:
    text = tokenizer.apply_chat_template(row["messages"], tokenize=False)
    return {"prompt_token_ids": tokenizer.encode(text, add_special_tokens=False)}


def main(config: dict) -> None:
    [model] = config["models"]
    llm = LLM(model["path"], **model["model_kwargs"])
    datasets = {
        dataset["abbr"]: list(map(json.loads, Path(dataset["path"]).read_bytes().splitlines()))
        for dataset in config["datasets"]
    }
    rows = [row for dataset in datasets.values() for row in dataset]
    prompts = [prompt_for(row, llm.get_tokenizer()) for row in rows]
    options = dict(temperature=0, max_tokens=model["max_out_len"]) | model["generation_kwargs"]
    seeded = options["temperature"] > 0
    params = [SamplingParams(**options, seed=n if seeded else None) for n in range(len(rows))]

    probes.start_clock()
    for row, prompt in zip(rows, prompts, strict=True):
        if "image" in row:
            prompt["multi_modal_data"] = {"image": Image.open(row["image"]).convert("RGB")}
    results = llm.generate(prompts, params, use_tqdm=False)

    folder, unwritten = Path("run/predictions/model"), iter(results)
    folder.mkdir(parents=True)
    for name, dataset in datasets.items():
        outputs = (next(unwritten).outputs[0] for _ in dataset)
        written = [
            dict(prediction=output.text, output_tokens=len(output.token_ids)) for output in outputs
        ]
        (folder / f"{name}.json").write_text(json.dumps(dict(enumerate(written))))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_bytes()))
