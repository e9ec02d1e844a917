"""A query action: it answers from the first batch of passages, and refines with each later one."""

import re
from collections import deque

from graph_nerve.actions.action import Args, CallContext, Handler
from graph_nerve.actions.retriever import Retriever, format_passage
from graph_nerve.core.outcome import Outcome, Refusal, failure
from graph_nerve.core.text import count_tokens, head_within
from graph_nerve.spec.action import Query

_PLACEHOLDER = re.compile(r"\{(context_str|context_msg|query_str|existing_answer)\}")
_FRAMING = 100  # The tokens that a chat template adds.
_SMALLEST_PACK = 50


def query_handler(spec: Query, retriever: Retriever) -> Handler:
    def handler(args: Args, context: CallContext) -> Outcome:
        question = args["payload"]
        found = retriever.search(question, spec.top_k)
        if not found:
            return failure("Nothing was found.")
        waiting = deque(format_passage(one) if spec.sources else one.text for one in found)
        template, answer = spec.template, ""
        assert context.ask_model
        while waiting:
            fixed = count_tokens(_fill_template(template, question, answer, "")) + _FRAMING
            places = template.count("{context_")
            pack = _pack(waiting, (context.request_tokens - fixed) // places)
            answer = (
                context.ask_model(_fill_template(template, question, answer, pack)).strip()
                or answer
            )
            template = spec.refine_template
        return Outcome(content=answer) if answer else failure("The model wrote no answer.")

    return handler


def _fill_template(template: str, question: str, answer: str, pack: str) -> str:
    """Fills the template in one pass, so that braces in a passage or a question stay text."""
    values = {"query_str": question, "existing_answer": answer}
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], pack), template)


def _pack(waiting: deque[str], room: int) -> str:
    """Takes as many passages as fit in `room` tokens, splitting one that is too long by itself."""
    if room < _SMALLEST_PACK:
        raise Refusal(
            "The question and the template leave no room for passages: ask in fewer words."
        )
    taken: list[str] = []
    while waiting and (size := count_tokens(waiting[0]) + 2) <= room:
        taken.append(waiting.popleft())
        room -= size
    if not taken:
        taken.append(head_within(waiting[0], room - 2))
        waiting[0] = waiting[0][len(taken[0]) :]
    return "\n\n".join(taken)
