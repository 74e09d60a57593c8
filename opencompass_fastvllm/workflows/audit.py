"""Replay saved outputs through the loop detector and the speculative decoding drafter."""

from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from opencompass_fastvllm.checkpoints.tokenizer import Tokenizer, load_tokenizer
from opencompass_fastvllm.storage.saved_outputs import SavedOutput, read_outputs
from opencompass_fastvllm.traces.drafting import Memory, decode_steps
from opencompass_fastvllm.traces.formats import Format, with_markers
from opencompass_fastvllm.traces.guessing import guess_format
from opencompass_fastvllm.traces.lexicon import Lexicon
from opencompass_fastvllm.traces.loops import find_loop

BUDGETS = (4096, 8192, 16384)


def audit_file(
    file: Path, tokenizer: str, end_marker: str | None, trust_remote_code: bool = False
) -> dict[str, Any]:
    saved = list(read_outputs(file))
    fmt = (
        with_markers(None, end_marker)
        if end_marker
        else guess_format([row.output.text for row in saved])
    )
    rows = list(audit_rows(saved, load_tokenizer(tokenizer, trust_remote_code), fmt))
    tokens, steps = sum(row["tokens"] for row in rows), sum(row.pop("steps") for row in rows)
    return {
        "tokens": tokens,
        "tokens_per_step": round(tokens / steps, 3) if steps else None,
        "loops": sum(row["loop_at"] is not None for row in rows),
        "tokens_saved": sum(row["tokens"] - (row["loop_at"] or row["tokens"]) for row in rows),
        "budgets": {
            str(budget): sum(row["thinking_tokens"] > budget for row in rows) for budget in BUDGETS
        },
        "rows": rows,
    }


def audit_rows(
    saved: Iterable[SavedOutput], tokenizer: Tokenizer, fmt: Format
) -> Iterator[dict[str, Any]]:
    lexicon, memory = Lexicon(tokenizer.decode), Memory()
    for output, prompt, *_ in saved:
        tokens = array("i", tokenizer.encode(output.text))
        # The opening marker is often in the prompt, so text that never closes is all thinking.
        thought, closed = fmt.thinking_in(output.text), fmt.closes(output.text)
        if isinstance(output.answer_start, int) and not (closed and output.answer_start):
            thought, closed = output.text[: output.answer_start], True
        prompt_tokens = tokenizer.encode(prompt)
        yield {
            "row": output.row,
            "tokens": len(tokens),
            "thinking_tokens": len(tokenizer.encode(thought) if closed else tokens),
            "thinking_closed": closed,
            "loop_at": find_loop(tokens, lexicon, prompt_tokens),
            "steps": decode_steps(memory, prompt_tokens, tokens),
        }
