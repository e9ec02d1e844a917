"""The one retry policy. The clients' own retries are off."""

from collections.abc import Callable
from typing import TypeVar

from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception_type,
    wait_exponential,
    wait_random,
)

from graph_nerve.models.faults import ProviderFault

T = TypeVar("T")

LONGEST_WAIT = 120
_back_off = wait_exponential(0.5, max=30) + wait_random(0, 0.25)


def with_retries(
    request: Callable[[], T],
    retries: int,
    sleep: Callable[[float], None],
    notify: Callable[[str], None],
) -> T:
    """Calls `request`, and retries it after each transient `ProviderFault`."""

    def give_up(state: RetryCallState) -> bool:
        fault = _fault(state)
        if (fault.retry_after or 0) > LONGEST_WAIT:
            fault.args = (f"{fault}; it asks to wait {fault.retry_after:.0f} s",)
            return True
        return fault.kind != "transient" or state.attempt_number > retries

    def announce(state: RetryCallState) -> None:
        attempt = f"retry {state.attempt_number} of {retries} in {state.upcoming_sleep:.1f} s"
        notify(f"{_fault(state)}; {attempt}")

    return Retrying(
        retry=retry_if_exception_type(ProviderFault),
        stop=give_up,
        wait=lambda state: max(_fault(state).retry_after or 0, _back_off(state)),
        sleep=sleep,
        before_sleep=announce,
        reraise=True,
    )(request)


def _fault(state: RetryCallState) -> ProviderFault:
    fault = state.outcome.exception() if state.outcome else None
    assert isinstance(fault, ProviderFault)
    return fault
