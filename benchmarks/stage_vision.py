"""Writes the image workload to disk: a weightless Qwen3-VL, its processor and the pictures."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

from benchmarks.workloads import Workload

VOCABULARY = 151_936
SPECIAL = ["<|end|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
TOKEN_PIXELS, TOKENS_ACROSS = 32, 38
TEMPLATE = (
    "{% for block in messages[-1].content %}{% if block.type == 'image' %}"
    "<|vision_start|><|image_pad|><|vision_end|>{% else %}{{ block.text }}{% endif %}{% endfor %}"
)
TEXT_KEYS = (
    "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads",
    "num_key_value_heads",
)  # fmt: skip
VISION_KEYS = ("hidden_size", "intermediate_size", "depth", "num_heads", "deepstack_visual_indexes")
SHAPES = {
    "VL-4B": ((2560, 9728, 36, 32, 8), (1024, 4096, 24, 16, [5, 11, 17])),
    "tiny": ((128, 256, 2, 2, 2), (64, 128, 2, 2, [0])),
}


def stage_vision(workload: Workload, folder: Path) -> None:
    words = [f"w{number}" for number in range(VOCABULARY - len(SPECIAL))]
    _write_model(workload.shape, folder / "model")
    _write_tokenizer(words, folder / "tokenizer")
    (folder / "images").mkdir()
    size = TOKEN_PIXELS * TOKENS_ACROSS, TOKEN_PIXELS * workload.image_tokens // TOKENS_ACROSS
    draw = random.Random(0)
    [(name, outputs)] = workload.datasets.items()
    files = [folder / "images" / f"{number}.jpg" for number in range(len(outputs))]
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda file: _draw_picture(file, size), files))
    with (folder / "data" / f"{name}.jsonl").open("w") as lines:
        for file in map(str, files):
            text = " ".join(draw.choices(words, k=workload.prompt_tokens - 2))  # and two markers
            blocks = [dict(type="image", image_url=file), dict(type="text", text=text)]
            messages = [dict(role="user", content=blocks)]
            row = dict(question=text, messages=messages, image=file, answer="-")
            lines.write(json.dumps(row) + "\n")


def _draw_picture(file: Path, size: tuple[int, int]) -> None:
    """Blurred noise, which compresses about as a photograph does."""
    noise = np.random.default_rng(int(file.stem)).integers(
        0, 256, (size[1] // 8, size[0] // 8, 3), np.uint8
    )
    Image.fromarray(noise).resize(size, Image.Resampling.BILINEAR).save(file, quality=85)


def model_config(shape: str) -> dict:
    text, vision = SHAPES[shape]
    rope = dict(rope_type="default", mrope_section=[24, 20, 20], mrope_interleaved=True)
    return dict(
        architectures=["Qwen3VLForConditionalGeneration"],
        model_type="qwen3_vl",
        tie_word_embeddings=True,
        vision_start_token_id=1,
        vision_end_token_id=2,
        image_token_id=3,
        video_token_id=4,
        text_config=dict(
            zip(TEXT_KEYS, text, strict=True),
            head_dim=128,
            vocab_size=VOCABULARY,
            max_position_embeddings=262_144 if shape != "tiny" else 16_384,
            rope_theta=5_000_000,
            rope_scaling=rope,
            tie_word_embeddings=True,
            dtype="bfloat16",
            eos_token_id=0,
        ),
        vision_config=dict(
            zip(VISION_KEYS, vision, strict=True),
            out_hidden_size=text[0],
            patch_size=16,
            spatial_merge_size=2,
        ),
    )


def _write_model(shape: str, folder: Path) -> None:
    (folder / "config.json").write_text(json.dumps(model_config(shape)))
    most_pixels = 16_777_216 if shape != "tiny" else 1 << 20
    common = dict(
        processor_class="Qwen3VLProcessor",
        patch_size=16,
        temporal_patch_size=2,
        merge_size=2,
        image_mean=[0.5] * 3,
        image_std=[0.5] * 3,
    )
    images = dict(shortest_edge=65_536, longest_edge=most_pixels)
    videos = dict(shortest_edge=4096, longest_edge=most_pixels * 3 // 2)
    for file, kind in {
        "preprocessor": dict(image_processor_type="Qwen2VLImageProcessorFast", size=images),
        "video_preprocessor": dict(video_processor_type="Qwen3VLVideoProcessor", size=videos),
    }.items():
        (folder / f"{file}_config.json").write_text(json.dumps(common | kind))


def _write_tokenizer(words: list[str], folder: Path) -> None:
    vocabulary = {word: number for number, word in enumerate([*SPECIAL, *words])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token=words[0]))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = dict(
        tokenizer_class="PreTrainedTokenizerFast", eos_token=SPECIAL[0], chat_template=TEMPLATE
    )
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
