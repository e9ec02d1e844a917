"""Image generators: OpenAI's Images API on any compatible server, or a diffusers pipeline."""

import base64
import io
from collections.abc import Callable
from typing import Any

from graph_nerve.core.errors import SetupError, UsageError, needs_extra
from graph_nerve.core.text import first_line
from graph_nerve.machine.paths import expand_user
from graph_nerve.models.clients.vendors import openai_sdk
from graph_nerve.models.faults import classify
from graph_nerve.models.generators import parse_generator

DEFAULT_IMAGE_GENERATOR = "openai://gpt-image-2.6-flare"

ImageGenerator = Callable[[str], bytes]
"""Takes a prompt and returns the bytes of a picture file. Raises `SetupError`."""


def connect_image_generator(name: str, size: str | None, steps: str | None) -> ImageGenerator:
    if name.startswith("diffusers://"):
        return _load_pipeline(name, size, steps)
    generator = parse_generator(name)
    if generator.provider.client != "openai":
        raise UsageError(f"{name} makes no pictures: use openai://, http:// or diffusers://")
    try:
        client = openai_sdk(generator, generator.provider.request_timeout)
    except SetupError as error:
        raise SetupError(f"{error}, or name another with -D IMAGE_GENERATOR=...") from None
    from openai import omit

    def paint(prompt: str) -> bytes:
        try:
            # No `response_format`: OpenAI's models refuse it, and always answer in base64.
            reply = client.images.generate(
                prompt=prompt, model=generator.model or omit, size=size or omit
            )
        except Exception as error:
            raise classify(error, name, generator) from error
        try:
            return base64.b64decode(reply.data[0].b64_json)
        except (AttributeError, LookupError, TypeError, ValueError):
            cure = "check the address, and set the server to answer in base64"
            raise SetupError(f"{name} sent no b64_json picture: {cure}") from None

    return paint


def _load_pipeline(name: str, size: str | None, steps: str | None) -> ImageGenerator:
    options: dict[str, int] = {}
    try:
        if size:
            width, height = size.split("x")
            options.update(width=int(width), height=int(height))
        if steps:
            options["num_inference_steps"] = int(steps)
    except ValueError:
        raise UsageError("write IMAGE_SIZE like 512x512, and IMAGE_STEPS as a number") from None
    with needs_extra("image", name):
        import diffusers
        import torch
        import transformers

    for library in (diffusers, transformers):  # Their warnings are of no use to our users.
        library.logging.set_verbosity_error()
        library.logging.disable_progress_bar()

    try:
        source = str(expand_user(name.removeprefix("diffusers://")))
        pipeline: Any = diffusers.DiffusionPipeline.from_pretrained(source)
    except (OSError, ValueError) as error:
        cause = first_line(error)
        raise SetupError(f"can't load {name} ({cause}): check its name") from None
    pipeline.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    pipeline.set_progress_bar_config(disable=True)

    def paint(prompt: str) -> bytes:
        file = io.BytesIO()
        try:
            pipeline(prompt, **options).images[0].save(file, "PNG")
        except (RuntimeError, ValueError) as error:
            raise SetupError(f"{name} failed: {error}") from error
        return file.getvalue()

    return paint
