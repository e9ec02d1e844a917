"""Plain questions to the model from inside an action, counted in the run's budget."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import HumanMessage

from graph_nerve.core.errors import Halt
from graph_nerve.core.events import ModelReplied
from graph_nerve.core.usage import Usage
from graph_nerve.graph.agent import usage_of
from graph_nerve.graph.line import Line
from graph_nerve.graph.session import Scope, Session
from graph_nerve.models.connect import GeneratorLike
from graph_nerve.models.replies import ending_of, without_reasoning
from graph_nerve.tools.action import Context


class ModelConsultation:
    def __init__(
        self,
        session: Session,
        generator: GeneratorLike,
        context: Context,
        options: Mapping[str, Any],
    ) -> None:
        outer, call = Scope.current(), context.state["pending"][0]
        spent = outer.spent + usage_of(context.state)
        self._scope = Scope((*outer.names, call["name"]), f"{call['key']}/", spent)
        self._session, self._model = session, session.model(generator)
        self._options, self._asked = options, 0
        self.usage = Usage()

    def __call__(self, prompt: str) -> str:
        session, spent = self._session, self._scope.spent + self.usage
        if reason := session.budget.exceeded(spent.model_copy(update={"steps": 0})):  # Not a step.
            raise Halt("limit", reason)
        self._asked += 1
        line = Line(session, self._model, self._asked, spent, self._scope)
        line.options = self._options
        reply = line("", [HumanMessage(prompt)])
        text = without_reasoning(reply.text)
        if ending_of(reply) == "length":
            line.notify("the answer was cut off at the output limit")
            text += "\n[cut off at the output limit]"
        usage, key = line.usage(), f"{self._scope.key}{self._asked}"
        place = self._scope.stamp(self._asked)
        session.emit(
            ModelReplied(
                generator=self._model.name, text=text, calls=[], usage=usage, key=key, **place
            )
        )
        self.usage += usage
        return text
