"""Turns prompts into a sample's input: tokens, images and a digest of both."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

from opencompass_fastvllm.digests import digest_json, digest_tokens
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.prompts.encoder import Message, Prompt, PromptEncoder
from opencompass_fastvllm.prompts.image_sources import image_locations, resolve_all
from opencompass_fastvllm.prompts.images import ImageRef
from opencompass_fastvllm.prompts.media import Media


class Input(NamedTuple):
    tokens: "array[int]"
    digest: str
    media: Media | None = None
    problem: str = ""


def read_inputs(
    encoder: PromptEncoder, prompts: Sequence[Prompt], names: Sequence[str], strict: bool
) -> list[Input]:
    """Encode prompts and resolve their images.

    A prompt that cannot be encoded fails only its own row, unless `strict` is set or all of them
    fail.
    """
    inputs = []
    errors: list[ConfigError] = []
    with_images: dict[int, list[Message]] = {}
    for index, (prompt, name) in enumerate(zip(prompts, names, strict=True)):
        try:
            messages, tokens = encoder.to_messages(prompt), encoder.encode(prompt)
        except Exception as error:
            problem = f"cannot be made into a prompt: {error}"
            errors.append(ConfigError(f"{name} {problem}. Fix that row or its template."))
            inputs.append(Input(array("i"), "", problem=f"it {problem}"))
            continue
        if list(image_locations(messages)):
            encoder.require_vision(name)
            with_images[index] = messages
        inputs.append(Input(tokens, digest_tokens(tokens)))
    if errors and (strict or len(errors) == len(prompts)):
        raise errors[0]

    if not with_images:
        return inputs
    found = resolve_all(
        location for chat in with_images.values() for location in image_locations(chat)
    )
    for index, messages in with_images.items():
        images = [found[location] for location in image_locations(messages)]
        good = tuple(image for image in images if isinstance(image, ImageRef))
        problem = "; ".join(str(image) for image in images if not isinstance(image, ImageRef))
        tokens, digest = inputs[index][:2]
        digest = digest_json([digest, problem, *(image.digest for image in good)])
        media = Media(good, messages, encoder.template_kwargs)
        inputs[index] = Input(tokens, digest, media, problem)
    return inputs
