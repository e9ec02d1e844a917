"""Plain questions to the model from inside an action. They count toward the run's limits."""

from langchain_core.messages import HumanMessage

from graph_nerve.agent import Agent
from graph_nerve.core.errors import Halt
from graph_nerve.core.outcome import Call
from graph_nerve.core.parts import PartTooLong
from graph_nerve.core.text import count_tokens
from graph_nerve.core.usage import Usage
from graph_nerve.graph.think.fallback import with_fallback
from graph_nerve.graph.think.requester import Requester
from graph_nerve.models.replies import stop_reason, without_reasoning
from graph_nerve.prompt.window import request_tokens
from graph_nerve.spec.limits import Limits


class ModelQuestions:
    """Asks the questions of one call, and adds up what they use."""

    def __init__(self, agent: Agent, call: Call, spent: Usage) -> None:
        self._agent = agent.at(agent.scope.enter(call["name"], call["key"], spent))
        self._asked, self.usage = 0, Usage()

    def __call__(self, prompt: str) -> str:
        scope = self._agent.scope
        spent = scope.spent_by_run(self.usage).model_copy(update={"steps": 0})  # Not a step.
        if reason := scope.run.limits.check(spent):
            raise Halt("limit", reason)
        self._asked += 1
        return with_fallback(self._agent, self._asked, lambda agent: self._ask(agent, prompt))

    def _ask(self, agent: Agent, prompt: str) -> str:
        requester = Requester(agent, self._asked, self.usage, Limits())
        if agent.fallback and count_tokens(prompt) > request_tokens(requester.model.context_window):
            raise PartTooLong("it was sized for the window of the generator that is down")
        reply = requester("", [HumanMessage(prompt)])
        text = without_reasoning(reply.text)
        if stop_reason(reply) == "length":
            requester.notify("the answer was cut off at the output limit")
            text += "\n[cut off at the output limit]"
        self.usage += requester.record_reply(text, key=self._agent.step_key(self._asked)).usage
        return text
