"""Where a compiled graph starts again when a chat front end asks for another answer.

Such a front end goes back to the checkpoint before the answer appeared. Under `create_agent` that
is before the request. Here it is before update_state, which would only give the same answer again.
"""

from collections.abc import Callable

from langchain_core.runnables import RunnableConfig
from langgraph.types import StateSnapshot

GetState = Callable[[RunnableConfig], StateSnapshot]


def is_replay(given: object, config: RunnableConfig) -> bool:
    """Whether the caller runs a thread again from a checkpoint, and not as a node of its own."""
    place = config.get("configurable", {})
    return given is None and bool(place.get("checkpoint_id")) and not place.get("checkpoint_ns")


def rewind_to_request(config: RunnableConfig, get_state: GetState) -> RunnableConfig:
    """Moves a config that names the checkpoint before a given answer to that before its request.

    A step that also ran an action stays where it is, so that the action is not repeated.
    """
    place = config["configurable"]
    state = get_state(config)
    if not _only_answers(state):
        return config

    def read(checkpoint_id: str | None) -> StateSnapshot:
        return get_state({"configurable": {**place, "checkpoint_id": checkpoint_id}})

    if _id_of(read(None).config) == place["checkpoint_id"]:
        return config  # The thread stopped here, and has not given the answer yet.
    for node in ("act", "think"):
        if not state.parent_config:
            return config
        state = read(_id_of(state.parent_config))
        if state.next != (node,):
            return config
    return {**config, "configurable": {**place, "checkpoint_id": _id_of(state.config)}}


def _only_answers(state: StateSnapshot) -> bool:
    if state.next != ("update_state",):
        return False
    changes = [change for outcome in state.values["outcomes"] for change in outcome["changes"]]
    has_ended = any(change["kind"] == "finish" for change in changes)
    calls = state.values.get("pending", [])
    return has_ended and all(call.get("is_private") or not call["name"] for call in calls)


def _id_of(config: RunnableConfig) -> str:
    return str(config["configurable"]["checkpoint_id"])
