"""The migration to format 006, in which a run is its events, and has no LangGraph checkpoints.

A step's event gets the memo that a resumed run needs. Most of it is in other events, and only
the checkpoints have the vendors' own fields.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from graph_nerve.core.usage import Usage

Execute = Callable[[str, Sequence[Any]], list[Any]]
_EVENTS = """SELECT seq, body FROM events WHERE run_id = ?
    AND type IN ('model_replied', 'history_cut', 'run_resumed') ORDER BY seq"""


def fold_checkpoints_into_events(execute: Execute, column: str, tables: Sequence[str]) -> None:
    """`tables` are the saver's, if it was ever set up. The first has its writes, in `column`."""
    for (run_id,) in execute("SELECT id FROM runs", []) if tables else ():
        threads = [run_id, f"{run_id} inherited"]
        sql = f"SELECT type, {column} FROM {tables[0]} WHERE thread_id IN (?, ?)"
        writes = execute(f"{sql} AND channel = 'messages' ORDER BY checkpoint_id", threads)
        with suppress(ValueError, KeyError, TypeError, RecursionError):  # A damaged run stays so.
            for seq, event in _add_memos(execute(_EVENTS, [run_id]), _find_replies(writes)):
                execute("UPDATE events SET body = ? WHERE seq = ?", [json.dumps(event), seq])
        for table in tables:  # Only our rows: another program may keep its threads there too.
            execute(f"DELETE FROM {table} WHERE thread_id IN (?, ?)", threads)


def _find_replies(writes: list[Any]) -> dict[str, list[dict[str, Any]]]:
    """Returns the vendor's fields of each reply, in order, by what identifies it in its event."""
    found: dict[str, list[dict[str, Any]]] = defaultdict(list)
    serializer = JsonPlusSerializer(allowed_msgpack_modules=None)
    for kind, data in writes:
        with suppress(Exception):  # Without its fields, a reply goes back as another model's.
            write = serializer.loads_typed((kind, bytes(data)))
            write = write.get("value", write) if isinstance(write, dict) else write
            for message in getattr(write, "value", write):
                if isinstance(message, AIMessage) and message.response_metadata:
                    fields = message.model_dump(
                        include={"content", "additional_kwargs", "response_metadata"}
                    )
                    alike = found[_identify(message.tool_calls, message.text)]
                    if fields not in alike:
                        alike.append(fields)
    return found


def _add_memos(
    rows: list[Any], replies: dict[str, list[dict[str, Any]]]
) -> Iterator[tuple[int, dict[str, Any]]]:
    memos: dict[tuple[str, ...], dict[str, Any]] = defaultdict(dict)
    for seq, body in rows:
        event = json.loads(body)
        place = (event.get("branch", ""), *event["scope"])
        memo = memos[place]
        if event["type"] == "run_resumed":  # A cut whose request got no reply was not kept.
            for unfinished in memos.values():
                unfinished.clear()
        elif event["type"] == "history_cut":
            memo["cut_steps"] = event["steps"]
            if event["summary"]:
                memo["summary"] = event["summary"]
        elif event.get("purpose"):
            spent = Usage(**memo.get("summary_usage", {})) + Usage(**event["usage"])
            memo["summary_usage"] = spent.model_dump()
        elif event["calls"]:
            alike = replies.get(_identify(event["calls"], event.get("written") or event["text"]))
            if alike:  # The last one serves for any further replies that look the same.
                memo["whole"] = alike.pop(0) if len(alike) > 1 else alike[0]
            yield seq, event | {"memo": memos.pop(place)}


def _identify(calls: Sequence[Any], text: str) -> str:
    named = [(call["id"], call["name"], call["args"]) for call in calls if call["name"]]
    return json.dumps(named or text, sort_keys=True)
