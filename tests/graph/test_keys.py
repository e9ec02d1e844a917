"""The journal's keys read back as they were built."""

from hypothesis import given
from hypothesis import strategies as st

from graph_nerve.core.keys import CallKey

NUMBERS = st.integers(1, 20_000)


@given(NUMBERS, NUMBERS, NUMBERS, NUMBERS, NUMBERS)
def test_a_key_has_the_numbers_that_it_was_built_from(stage, round_, item, step, call):
    outer = CallKey().step(stage).round(round_).item(item)
    assert (outer.number, outer.round_number, outer.item_number) == (stage, round_, item)
    inner = outer.inside().step(step).call(call)
    assert inner == f"{stage}@{round_}[{item}]/{step}.{call}"
    assert (inner.agent, inner.parts[0], inner.number) == (outer.inside(), outer, step)
    assert (inner.is_call, outer.is_call, inner.item_number) == (True, False, None)
    assert inner.order == [stage, round_, item, step, call]
    assert inner.next_link().next_link().first_link == inner
    assert inner.with_note("after_call.1").without_note == inner.evaluator().evaluated_call == inner
