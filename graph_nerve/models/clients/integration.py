"""A client for a chat model that someone else's code builds: an integration's or a plugin's."""

import json
import math
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from pydantic import SecretStr, ValidationError

from graph_nerve.core.errors import GraphNerveError, SetupError
from graph_nerve.core.secret_rule import could_be_secret
from graph_nerve.core.secrets import Mask
from graph_nerve.core.settings import Settings
from graph_nerve.core.text import shorten
from graph_nerve.models.clients.chat_model import ChatModel
from graph_nerve.models.clients.vendors import timeout_of, without_none
from graph_nerve.models.keys import keys_of, mask_for
from graph_nerve.models.model import ChatRequest
from graph_nerve.models.providers import Generator

_STATUSES = {  # Errors with no status that a retry can't mend, by the name of a class.
    "ModelAuthenticationError": 401,
    "ModelPermissionDeniedError": 403,
    "ModelInvalidRequestError": 400,
    "ModelNotFoundError": 404,
    "NoCredentialsError": 401,
    "DefaultCredentialsError": 401,
    "ParamValidationError": 400,
    "TypeError": 400,
}


class Integration:
    """Builds a model for each set of `model_options`, which are its constructor's keywords."""

    def __init__(self, generator: Generator, settings: Settings) -> None:
        self._generator = generator
        self._building = threading.Lock()
        self._chats: dict[str, BaseChatModel] = {}
        self._standard = without_none(
            model=generator.model,
            temperature=settings.temperature,
            max_tokens=settings.max_output_tokens,
            reasoning_effort=settings.reasoning_effort,
            timeout=math.ceil(timeout_of(generator, settings)),  # Some take only whole seconds.
            max_retries=0,
        )

    def __call__(self, request: ChatRequest) -> AIMessage:
        identity = json.dumps(dict(request.options), sort_keys=True)
        with self._building:
            if identity not in self._chats:
                self._chats[identity] = self._build(request.options)
        chat = self._chats[identity]
        try:
            return ChatModel(chat, lambda request: {})(request)
        except GraphNerveError:
            raise
        except Exception as error:
            # `classify` reads these two, which the SDKs of the built-in providers all have.
            message = self._mask(_keys_in(chat))(str(error))
            for name, value in ("status_code", _status_of(error)), ("body", {"message": message}):
                with suppress(AttributeError):
                    setattr(error, name, value)
            raise

    def _build(self, options: Mapping[str, Any]) -> BaseChatModel:
        name = self._generator.text
        make = self._generator.provider.chat_model
        assert make
        try:
            chat = make(**{**self._standard, **options})
        except GraphNerveError:
            raise
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"
            if isinstance(error, ValidationError):  # Its text quotes the input, with half a key.
                problems = ((*item["loc"], item["msg"]) for item in error.errors())
                cause = "; ".join(": ".join(map(str, parts)) for parts in problems)
            cause = shorten(" ".join(self._mask({})(cause).split()), 500)
            cure = "check its package, its variables and model_options"
            raise SetupError(f"{name}: can't set up the model: {cure} ({cause})") from None
        if not isinstance(chat, BaseChatModel):
            kind = type(chat).__name__
            raise SetupError(f"{name}: its plugin gave a {kind}: return a LangChain chat model")
        if Mask(_keys_in(chat))(dict(options)) != options:
            raise SetupError(
                f"{name}: model_options hold a key, and are stored with the run: "
                "move the key to its variable, and rm this run"
            )
        return chat

    def _mask(self, secrets: Mapping[str, str]) -> Mask:
        return mask_for(secrets.items(), keys_of(self._generator.provider))


def _keys_in(chat: BaseChatModel) -> dict[str, str]:
    """Returns the secrets that a model holds, wherever it got them."""
    declared = chat.lc_secrets
    keys = {}
    for name, value in vars(chat).items():
        if isinstance(value, SecretStr):
            keys[declared.get(name, name)] = value.get_secret_value()
        elif name in declared and isinstance(value, str):
            keys[declared[name]] = value
    return {name: key for name, key in keys.items() if could_be_secret(key)}


def _status_of(error: Exception) -> int | None:
    """Returns the HTTP status, wherever the SDK keeps it."""
    response = getattr(error, "response", None)
    of_aws = response.get("ResponseMetadata", {}) if isinstance(response, dict) else {}
    places = (
        getattr(error, "status_code", None),
        getattr(response, "status_code", None),
        of_aws.get("HTTPStatusCode"),
        getattr(error, "code", None),
        *(_STATUSES.get(kind.__name__) for kind in type(error).__mro__),
    )
    for status in places:
        if isinstance(status, int) and status >= 200:
            return int(status)
    return None
