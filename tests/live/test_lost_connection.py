"""PostgreSQL commits a statement, and drops the connection before the client learns of it."""

import psycopg
import pytest

from graph_nerve.store.runs import open_store
from graph_nerve.store.tokens import Tokens, digest_of
from tests.support import DONE, NOTE, notes, sql

pytestmark = pytest.mark.live


@pytest.fixture
def drop_after(postgres, monkeypatch):
    """Returns a function that has the connection end after each write with the given words."""
    execute, dropped = psycopg.Connection.execute, []

    def arm(words):
        def execute_and_drop(connection, statement, values=None):
            cursor = execute(connection, statement, values)
            write = statement, values
            is_committed = connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
            if is_committed and words in statement and write not in dropped:
                dropped.append(write)
                execute(connection, "SELECT pg_terminate_backend(pg_backend_pid())")
            return cursor

        monkeypatch.setattr(psycopg.Connection, "execute", execute_and_drop)
        return dropped

    return arm


def test_each_event_is_stored_and_shown_once(space, drop_after):
    """https://github.com/mangit955/nap/issues/66"""
    space.tasklet(NOTE | {"confirm": True}, hooks={"on_finish": ["sh -c 'echo ended >> notes'"]})

    def play(run_id):
        played = space.play({"note": "acted"}, DONE, run_id=run_id, ask=lambda call: True)
        stored = sql("SELECT type FROM events WHERE run_id = ? ORDER BY seq", run_id)
        return played.run.status, [event.type for event in played.events], stored

    undisturbed = play("calm")
    dropped = drop_after("INSERT INTO events")
    assert play("rough") == undisturbed
    assert any("run_finished" in values for _, values in dropped)
    assert notes(space) == ["acted", "ended"] * 2


def test_a_token_is_added_and_removed_as_if_nothing_had_happened(drop_after):
    with open_store() as store:
        tokens = Tokens(store.database)
        drop_after("INSERT INTO")
        digest = digest_of(tokens.add("ann", is_approver=False))
        assert tokens.find_session("here", tokens.open_session("here", digest)) == digest
        dropped = drop_after("DELETE FROM tokens")
        tokens.remove("ann")
        assert (tokens.list_all(), len(dropped)) == ([], 3)
