"""The images that go with a prompt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opencompass_fastvllm.prompts.images import ImageRef


@dataclass(frozen=True, slots=True)
class Media:
    """A prompt's images, for each of which its tokens hold one placeholder."""

    images: tuple[ImageRef, ...]
    # For a server, which takes images only in messages.
    messages: Sequence[Mapping[str, Any]] = ()
    template_kwargs: Mapping[str, Any] | None = None
