"""Groq's client, less the temperature that it sends unasked."""

from typing import Any

from langchain_groq import ChatGroq


class Groq(ChatGroq):
    chosen_temperature: float | None = None

    @property
    def _default_params(self) -> dict[str, Any]:
        params = super()._default_params | {"temperature": self.chosen_temperature}
        return {name: value for name, value in params.items() if value is not None}
