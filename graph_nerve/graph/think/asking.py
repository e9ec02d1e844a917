"""Asking the model for a step's reply, checking its calls, and recording it."""

from dataclasses import replace

from graph_nerve.agent import Agent
from graph_nerve.core.errors import SetupError
from graph_nerve.core.outcome import Call
from graph_nerve.core.records import ModelProfile, StepRecord
from graph_nerve.core.state import State, apply_update, usage_of
from graph_nerve.graph import loop_guard
from graph_nerve.graph.think import assist, text_reply
from graph_nerve.graph.think.fallback import with_fallback
from graph_nerve.graph.think.replies import check_calls, vendor_fields
from graph_nerve.graph.think.requester import Requester
from graph_nerve.graph.think.step import Step
from graph_nerve.models.faults import ProviderFault, is_outage
from graph_nerve.models.replies import stop_reason, without_reasoning
from graph_nerve.prompt.counts import learn_count, without_counts
from graph_nerve.prompt.draft import Draft
from graph_nerve.prompt.edits import apply_edit, make_edit
from graph_nerve.prompt.fit import prepare_window
from graph_nerve.prompt.formats.base import Reply
from graph_nerve.prompt.formats.choice import first_format, format_without_actions, next_format
from graph_nerve.prompt.known import checksum
from graph_nerve.prompt.pictures import needed_pictures, pictures_of


def ask_model(agent: Agent, state: State, key: str) -> Step:
    """Sends the request of the step `key`, and stores the reply."""
    step = state["step"] + 1
    requesters: list[Requester] = []

    def ask(agent: Agent) -> Step:
        """Fits the step to the agent's model. After an outage it is called for the next one."""
        draft = _first_draft(agent, state, key)  # First, as it restores what the model has refused.
        requester = Requester(agent, step, usage_of(state), agent.limits)
        if requesters:
            requester.take_over_from(requesters[-1])
        else:
            _open_step(agent, state, requester)
        requesters.append(requester)
        return _ask_and_record(state, draft, requester, key)

    return with_fallback(agent, step, ask)


def _open_step(agent: Agent, state: State, requester: Requester) -> None:
    if warning := loop_guard.warning_for(state["streaks"]):
        requester.notify(f"warned the model: {warning}")
    if state["step"]:
        requester.sleep(agent.run.settings.sleep)


def _ask_and_record(state: State, draft: Draft, requester: Requester, key: str) -> Step:
    agent = draft.agent
    reply, draft = _ask(state, draft, requester)

    repairs = list(agent.run.repairs.get(requester.model.name, []))
    profile = draft.profile | {"repairs": repairs}
    if agent.run.is_compiled and agent.fallback:
        profile["outages"] = sorted(agent.run.outages)
    record = StepRecord(messages=len(draft.window["messages"]))
    if profile != state.get("model"):
        record["profile"] = profile
    if requester.edit:
        record["edit"] = requester.edit_key
    if requester.side_usage.requests:
        record["side_usage"] = requester.side_usage.model_dump()
    original = reply.original
    if original and stop_reason(original) == "length":
        reply = _reject_cut_off(reply, requester, is_second=state["streaks"].get("cut_off", False))
        record["is_cut_off"] = True

    said = without_reasoning(reply.text)
    text = agent.run.mask(said)
    calls = _check_reply(draft, reply, text, key)
    if original and profile["call_format"] in ("native", "typed") and "is_cut_off" not in record:
        record["vendor_fields"] = vendor_fields(original, text, calls, agent.run.mask)
    written = original.text if original else ""
    is_invalid = any("problem" in call for call in calls)
    replied = requester.record_reply(
        text,
        calls=calls,
        written=None if written == said else written,
        usage=requester.meter.usage(steps=1, invalid_replies=int(is_invalid)),
        key=key,
        record=record,
    )
    window_update = apply_edit(state["window"], requester.edit)
    return Step(window_update, profile, replied, record, original.id if original else None)


def choose_profile(agent: Agent, state: State) -> ModelProfile:
    """Returns what the run has learnt of its model, or what to assume of a new one."""
    model, forced = agent.model(), agent.run.settings.call_format
    identity = f"{model.name} {model.context_window} {forced}"
    if (known := state.get("model")) and known["identity"] == identity:
        agent.run.repairs.setdefault(model.name, [*known.get("repairs", [])])
        return known
    call_format = forced or first_format(model)
    if not agent.actions(state):
        call_format = format_without_actions(model, agent.tasklet.output)
    profile = ModelProfile(
        identity=identity, call_format=call_format, context_window=model.context_window, repairs=[]
    )
    if model.opens_calls:
        profile["opens_calls"] = True
    return profile


def _reject_cut_off(reply: Reply, requester: Requester, *, is_second: bool) -> Reply:
    """Turns a cut-off reply into an invalid one, so the model retries. Raises on the second."""
    if reply.original and is_second:
        cure = "raise --max-output-tokens or --context-window, or lower --reasoning-effort"
        raise requester.fatal_fault(reply.original, f"two replies in a row were cut off: {cure}")
    problem = "it was cut off at the output limit, so nothing was done. Write less at a time"
    return Reply("", [Call(name="", args={}, problem=problem)], reply.original)


def _first_draft(agent: Agent, state: State, key: str) -> Draft:
    """Starts from the step's last request, if one went to the same model and got no reply."""
    profile = choose_profile(agent, state)
    edit = agent.run.journal.unanswered_edits.get(key)
    if not edit or edit["model"] != profile["identity"]:
        return Draft(agent, state, profile)
    draft = Draft(
        agent, apply_update(state, {"window": apply_edit(state["window"], edit)}), profile
    )
    if draft.window["unread"]:  # A message has come since, and tells the model of the new goal.
        goal = {"goal": checksum(state["goal"])}
        draft = draft.update({"known": draft.window["known"] | goal})
    return draft


def _ask(state: State, draft: Draft, requester: Requester) -> tuple[Reply, Draft]:
    """Asks the model, and retries with another call format or a shorter prompt if refused."""
    overflow: ProviderFault | None = None
    while True:
        try:
            draft = prepare_window(draft, requester.ask_for_summary, requester.ask_for_part)
        except SetupError as error:
            if is_outage(error):
                raise
            raise overflow or error from None
        try:
            return _send(state, draft, requester)
        except ProviderFault as fault:
            if fault.kind == "malformed":
                problem = f"we could not read your call: {fault}"
                return Reply("", [Call(name="", args={}, problem=problem)]), draft
            if fault.kind == "overflow":
                overflow = fault
            draft = replace(draft, profile=_learn_from_refusal(fault, draft, requester))


def _send(state: State, draft: Draft, requester: Requester) -> tuple[Reply, Draft]:
    """Returns the reply, and the draft with the server's count of the request."""
    agent, profile = draft.agent, draft.profile
    edit = make_edit(state["window"], draft.window, agent.run.mask)
    requester.edit = edit | {"model": profile["identity"]} if edit else edit
    requester.call_format = profile["call_format"]
    requester.pictures = pictures_of(draft.window["messages"][0])
    requester.needed_pictures = needed_pictures(agent, draft.window)
    requester.endings = [name for name, action in draft.prompt.actions.items() if action.ends]
    prompt = assist.apply(agent, draft.state | {"model": profile}, draft.prompt, requester)
    reply = draft.call_format.reply(prompt, requester)
    if in_full := assist.ask_in_full(prompt, reply, requester):
        prompt = in_full
        reply = draft.call_format.reply(prompt, requester)
    usage, generator = reply.original and reply.original.usage_metadata, requester.model.generator
    is_script = generator and generator.provider.client == "replay"  # It only has our estimate.
    if not usage or is_script:
        return reply, draft
    return reply, replace(draft, profile=learn_count(draft, prompt, usage["input_tokens"]))


def _learn_from_refusal(fault: ProviderFault, draft: Draft, requester: Requester) -> ModelProfile:
    """Returns the profile to try next. Raises the fault if no other would help."""
    if fault.kind == "overflow":
        requester.notify(f"shortening the request, because {fault}")
        window = min(draft.estimate(draft.prompt), draft.profile["context_window"])
        return without_counts(draft.profile) | {"context_window": window}
    refused = draft.profile["call_format"]
    other = next_format(refused, fault.kind, requester.model)
    if not other or refused == draft.agent.run.settings.call_format:
        raise fault
    if refused == "typed":
        requester.notify("the server refuses the schema: putting it in the prompt")
    else:
        requester.notify(f"the server refuses {refused} calls: changing to {other}")
    return draft.profile | {"call_format": other}


def _check_reply(draft: Draft, reply: Reply, text: str, key: str) -> list[Call]:
    """Returns the reply's calls, with a `problem` in each that can't be run."""
    agent, state, offered = draft.agent, draft.state, draft.prompt.actions
    hint = draft.call_format.HOW_TO_CALL if offered else "Answer in plain text."
    called = {call["name"] for call in reply.calls}
    # Only those that it has called, as the error for an unknown name lists every accepted one.
    unlisted = {name: tool for name, tool in draft.prompt.unlisted.items() if name in called}
    accepted = offered | unlisted | agent.endings(state)
    withheld = [name for name, action in agent.catalog(state).items() if action.is_withheld]
    calls = check_calls(reply.calls, accepted, key, hint, agent.run.mask, state, withheld)
    is_final = agent.ends_on_text(state)
    stands_alone = is_final or bool(agent.tasklet.evaluator)
    streaks = text_reply.track_text(
        state["streaks"], text, calls, accepted, stands_alone=stands_alone
    )
    if text_reply.is_accepted(streaks, offered, is_final=is_final):
        del calls[0]["problem"]
    return calls
