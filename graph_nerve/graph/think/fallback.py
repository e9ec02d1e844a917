"""Going on with another of the listed generators when one is down."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from graph_nerve.agent import Agent
from graph_nerve.core.errors import SetupError
from graph_nerve.core.events import Notice
from graph_nerve.models.connect import GeneratorLike, name_of
from graph_nerve.models.faults import is_outage
from graph_nerve.models.generators import parse_generator, provider_name

T = TypeVar("T")


def with_fallback(agent: Agent, step: int, ask: Callable[[Agent], T]) -> T:
    """Calls `ask` with the agent on each of its generators in turn, until one is not down.

    Those that the run has given up on come last, as they may be back by now.
    """
    if not agent.fallback:
        return ask(agent)
    outages = agent.run.outages
    listed = {name_of(agent.first_generator): agent.first_generator}
    listed |= {name: name for name in agent.fallback if name not in listed}
    waiting = sorted(listed, key=lambda name: name in outages)
    failures: list[str] = []
    while True:
        name = waiting.pop(0)
        try:
            return ask(_on_generator(agent, listed[name]))
        except SetupError as error:
            if not (is_outage(error) and waiting):
                error.args = ("; then ".join([*failures, str(error)]),)
                raise
            failures.append(str(error))
            successor = waiting[0]
            outages.add(name)
            outages.discard(successor)
            text = f"{error}; going on with {successor}"
            agent.scope.emit(
                Notice, step, flush=True, text=text, gave_up_on=name, fallback=successor
            )


def _on_generator(agent: Agent, generator: GeneratorLike) -> Agent:
    """Pins the agent, so that all requests of a step go to the model that it was fitted for."""
    takes_options = _is_same_server(agent.first_generator, generator)
    options = agent.model_options if takes_options else {}
    return replace(agent, generator=generator, is_pinned=True, model_options=options)


def _is_same_server(first: GeneratorLike, other: GeneratorLike) -> bool:
    if not (isinstance(first, str) and isinstance(other, str)):
        return first is other
    is_same_provider = provider_name(first) == provider_name(other)
    return is_same_provider and parse_generator(first).url == parse_generator(other).url
