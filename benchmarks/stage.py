"""Writes a workload to disk: a weightless model, its tokenizer, its script and the datasets."""

import json
import random
from pathlib import Path

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from benchmarks.shapes import SHAPES, VOCABULARY
from benchmarks.stage_vision import stage_vision
from benchmarks.workloads import Workload
from opencompass_fastvllm.replicas.installed import takes_extensions

END = "<|end|>"
PROMPT_WORDS = [f"p{number}" for number in range(256)]
SCRIPT_MARK = "\ue000"  # separates a token's text from the number of its script


def stage(workload: Workload, folder: Path) -> None:
    for name in ("model", "tokenizer", "data"):
        (folder / name).mkdir(parents=True)
    if workload.image_tokens:
        stage_vision(workload, folder)
    elif workload.real_tokens:
        _stage_real_tokens(workload, folder)
    else:
        _write_tokenizer(_write_scripts(workload, folder), folder / "tokenizer")
        write_model(
            workload.shape,
            folder / "model",
            "Qwen2ForCausalLM" if takes_extensions() else "ReplayQwen2",
        )
    write_plugin(folder)


def _stage_real_tokens(workload: Workload, folder: Path) -> None:
    [name], real = workload.datasets, workload.real_tokens
    real.tokenizer.add_special_tokens([END])
    end, scripts, rows = real.tokenizer.token_to_id(END), [], []
    for question, output in zip(real.questions, real.outputs, strict=True):
        prompt = f"{question}\n<think>\n"
        scripts.append(
            [real.tokenizer.encode(prompt, add_special_tokens=False).ids, [*output, end]]
        )
        rows.append(_row(prompt))
    (folder / "data" / f"{name}.jsonl").write_text("".join(rows))
    (folder / "model" / "replay.json").write_text(json.dumps(scripts))
    _save_tokenizer(real.tokenizer, folder / "tokenizer")
    config = model_config(workload.shape) | dict(eos_token_id=end)
    (folder / "model" / "config.json").write_text(json.dumps(config))


def _row(prompt: str) -> str:
    messages = [dict(role="user", content=prompt)]
    return json.dumps(dict(question=prompt, messages=messages, answer="-")) + "\n"


def write_plugin(folder: Path) -> None:
    plugin = folder / "replay-0.dist-info"
    plugin.mkdir(parents=True)
    (plugin / "METADATA").write_text("Metadata-Version: 2.1\nName: replay\nVersion: 0\n")
    (plugin / "entry_points.txt").write_text(
        "[vllm.general_plugins]\nreplay = benchmarks.replay:register\n"
        "probes = benchmarks.probes:register\n"
        "profile = benchmarks.step_profile:register\n"
    )


def _write_scripts(workload: Workload, folder: Path) -> dict[str, int]:
    vocabulary = {word: number for number, word in enumerate([END, *PROMPT_WORDS])}
    offsets = torch.zeros(VOCABULARY, dtype=torch.long)
    tokens: list[int] = []
    words = random.Random(0)
    for dataset, outputs in workload.datasets.items():
        rows = []
        for output in outputs:
            script, first_id = len(tokens), len(vocabulary)
            cue = f"cue{script}"  # the prompt's last token, which starts the script
            vocabulary[cue] = first_id
            owned = (f"{text}{SCRIPT_MARK}{script}" for text in output)
            tokens += [*(vocabulary.setdefault(text, len(vocabulary)) for text in owned), 0]
            offsets[first_id : len(vocabulary)] = script - (workload.prompt_tokens - 1)
            prompt = " ".join([*words.choices(PROMPT_WORDS, k=workload.prompt_tokens - 1), cue])
            rows.append(_row(prompt))
        (folder / "data" / f"{dataset}.jsonl").write_text("".join(rows))
    if len(vocabulary) > VOCABULARY:
        raise SystemExit(f"The scripts need {len(vocabulary)} token ids; there are {VOCABULARY}.")
    torch.save({"offset": offsets, "tokens": torch.tensor(tokens)}, folder / "model" / "replay.pt")
    return vocabulary


def _write_tokenizer(vocabulary: dict[str, int], folder: Path) -> None:
    spare = {f"spare{number}": number for number in range(len(vocabulary), VOCABULARY)}
    tokenizer = Tokenizer(models.WordLevel(vocabulary | spare, unk_token=PROMPT_WORDS[0]))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    unmark = decoders.Replace(Regex(SCRIPT_MARK + r"\d+"), "")
    tokenizer.decoder = decoders.Sequence([unmark, decoders.Fuse()])
    tokenizer.add_special_tokens([END])
    _save_tokenizer(tokenizer, folder)


def _save_tokenizer(tokenizer: Tokenizer, folder: Path) -> None:
    tokenizer.save(str(folder / "tokenizer.json"))
    config = dict(
        tokenizer_class="PreTrainedTokenizerFast",
        eos_token=END,
        clean_up_tokenization_spaces=False,
        chat_template="{# a model that may <think> #}{{ messages[-1].content }}",
    )
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def write_model(shape: str, folder: Path, architecture: str) -> None:
    (folder / "config.json").write_text(json.dumps(model_config(shape, architecture)))


def model_config(shape: str, architecture: str = "Qwen2ForCausalLM") -> dict:
    hidden, intermediate, layers, heads, kv_heads = SHAPES[shape]
    return dict(
        architectures=[architecture],
        model_type="qwen2",
        vocab_size=VOCABULARY,
        hidden_size=hidden,
        intermediate_size=intermediate,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        max_position_embeddings=131_072,
        tie_word_embeddings=False,
        torch_dtype="bfloat16",
        eos_token_id=0,
    )
