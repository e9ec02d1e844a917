"""Reading a request to OpenAI's chat API as a task for a tasklet."""

import base64
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json

from graph_nerve.actions.pictures import picture_file
from graph_nerve.context.config import History
from graph_nerve.core.errors import UsageError
from graph_nerve.core.text import as_text, make_encodable
from graph_nerve.runs.execution.attach import MAX_ATTACHMENTS, Attachable
from graph_nerve.server.served import PROMPT, ServedTasklet, TaskRequest
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.spec.workflow import parts_of


class Part(BaseModel):
    """A text, a picture or a file in a message."""

    type: str
    text: str = ""
    image_url: dict[str, Any] = {}
    file: dict[str, Any] = {}

    def to_attachment(self) -> tuple[str, bytes]:
        """Decodes a data URL. No other is fetched, or a caller could probe the server's network."""
        head, _, data = str(self.image_url.get("url") or self.file.get("file_data")).partition(",")
        with suppress(ValueError):
            if head.startswith("data:") and head.endswith(";base64"):
                return str(self.file.get("filename") or "picture")[-100:], base64.b64decode(data)
        raise UsageError("a part of a message must be text, or a picture or file in a data: URL")


class Message(BaseModel):
    """One message of a caller's conversation."""

    role: str
    content: str | list[Part] | None = None

    @property
    def parts(self) -> list[Part]:
        content = self.content or []
        return [Part(type="text", text=content)] if isinstance(content, str) else content

    @property
    def files(self) -> list[Part]:
        return [part for part in self.parts if part.type != "text"]

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if part.type == "text")


class CompletionRequest(BaseModel):
    """The fields that count. The others, such as `temperature`, are the operator's to set."""

    model: str
    messages: list[Message] = Field(min_length=1)
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    inputs: dict[str, Any] | None = None
    user: Any = None
    """Tells apart the people who share a token."""

    @classmethod
    def parse(cls, body: bytes) -> "CompletionRequest":
        try:
            request = cls.model_validate_json(body)
        except ValidationError as error:
            deepest = max(error.errors(), key=lambda problem: len(problem["loc"]))
            place = ".".join(map(str, deepest["loc"])).replace(".list[Part]", "") or "the body"
            raise UsageError(f"{place}: {deepest['msg']}") from None
        if request.messages[-1].role != "user":
            raise UsageError("the last message must be the user's")
        return request

    def to_task(self, served: ServedTasklet) -> TaskRequest:
        """The last message is the task, or the one input that is missing, or a JSON of inputs."""
        inputs = self.inputs or {}
        text = self.messages[-1].text
        if served.takes_prompt:
            if not text and self.messages[-1].files:
                text = "See the attachment."
            return served.read_task(inputs | {PROMPT: text})
        absent = [name for name in served.inputs if name.lower() not in map(str.lower, inputs)]
        missing = [name for name in absent if served.inputs[name].default is None]
        # A tasklet's only input takes the text even if it has a default.
        filled_by_text = absent if len(served.inputs) == 1 else missing
        named = _read_named_inputs(text, served, may_be_value=bool(filled_by_text or inputs))
        if named:
            return served.read_task(named | inputs)
        if len(missing) > 1:
            raise UsageError(
                f"{served.name} takes {', '.join(missing)}: send them as a JSON object"
            )
        return served.read_task(inputs | dict.fromkeys(filled_by_text, text))

    def to_conversation(
        self, *, is_chat: bool, keeps_documents: bool = True
    ) -> tuple[list[Attachable], History | None]:
        """Returns the files, and the earlier messages. A task that is no chat gets those as a file.

        Earlier files are attached too, as far as there is room, the latest first. A line in each
        one's message names it, or says that it was left out.
        """
        *earlier, last = self.messages
        files: list[Attachable] = [part.to_attachment() for part in last.files]
        max_files = MAX_ATTACHMENTS if is_chat else MAX_ATTACHMENTS - 1  # The history takes one.
        history: History = []
        for number, message in reversed([*enumerate(earlier, 1)]):
            notes: list[str] = []
            for part in reversed(message.files):
                note = f"[A part of the type '{part.type}' was left out here.]"
                with suppress(UsageError):
                    name, data = part.to_attachment()
                    is_wanted = picture_file(data) or (keeps_documents and part.file)
                    if is_wanted and len(files) < max_files:
                        name = f"message {number}: {name}"
                        files.insert(0, (name, data))
                        note = f"[The attachment '{name}' came with this message.]"
                notes.insert(0, note)
            text = make_encodable("\n".join(filter(None, [*notes, message.text])))
            if text.strip():
                # A caller's `system` is a user's, so that it can't outrank ours.
                history.append(("assistant" if message.role == "assistant" else "user", text))
        history.reverse()
        if is_chat:
            return files, history
        if lines := [as_text({role: text}) for role, text in history]:
            files.insert(0, ("the conversation so far", "\n".join(lines).encode()))
        return files, None


def _read_named_inputs(text: str, served: ServedTasklet, *, may_be_value: bool) -> dict[str, Any]:
    """Returns the inputs that a JSON object in `text` names, or none if it is no such object."""
    try:
        named = from_json(text)
    except ValueError:
        return {}
    names = {name.lower() for name in served.inputs}
    if not isinstance(named, dict) or not names:
        return {}
    is_known = [name.lower() in names for name in named]
    # Other JSON may be the value of an input. A misspelt name must not pass for that.
    if all(is_known) or (any(is_known) and len(names) > 1) or not may_be_value:
        return named
    return {}


# A front end's own requests, such as for a title, must not run a tasklet's actions. Open WebUI
# removes its `metadata.task` before it sends one. So it either names another model, by its Task
# Model setting, or sends a header that the operator has added to the connection.
NO_ACTIONS = "graph-nerve.no-actions"  # No served tasklet's name has a dot.
TASK_HEADER = "X-OpenWebUI-Task"
ADVICE = (
    f"in Open WebUI, set the Task Model to {NO_ACTIONS}, "
    "or its requests for a title, tags and follow-ups will each run the tasklet again"
)


def without_actions(served: ServedTasklet) -> ServedTasklet:
    """Returns an agent that only replies, on the tasklet's model."""
    parts = (
        part for part in parts_of(served.tasklet) if isinstance(part, Tasklet) and part.generator
    )
    source = served.tasklet
    if not source.generator and not isinstance(source, Tasklet):
        source = next(parts, source)
    plain = Tasklet(
        name=NO_ACTIONS,
        system_prompt="Reply in the form that the message asks for.",
        using=(),
        ends_on="text",
        folder=source.folder,
        generator=source.generator,
        fallback=source.fallback,
        model_options=source.model_options,
        limits=served.tasklet.limits,
    )
    return ServedTasklet(plain, {})
