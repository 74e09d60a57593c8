"""The images that go with a prompt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opencompass_fastvllm.prompts.images import ImageRef


@dataclass(frozen=True, slots=True)
class Media:
    """A prompt's images. The prompt's tokens hold one placeholder for each."""

    images: tuple[ImageRef, ...]
    # For a server, which takes images only in messages.
    messages: Sequence[Mapping[str, Any]] = ()
    template_kwargs: Mapping[str, Any] | None = None
