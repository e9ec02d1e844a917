"""How many actions ran and how they ended, to hold against what a result claims."""

from pydantic import BaseModel, Field

from graph_nerve.core.events import ActionFinished, ActionStarted


class ActionCounts(BaseModel, frozen=True, defer_build=True):
    """The actions that ran. Those that are neither `failed` nor `unknown` succeeded."""

    ran: int = 0
    failed: int = 0
    unknown: int = 0
    """Those that are still running, or of which nobody knows whether they took effect."""
    unfinished: list[str] = Field(default=[], exclude_if=lambda keys: not keys)
    """Private: the keys of the calls among `unknown` whose outcome may yet come."""

    def after_start(self, started: ActionStarted) -> "ActionCounts | None":
        """Returns None for a call of an earlier release, which may or may not be one to count."""
        if started.is_counted is None:
            return None
        if not started.is_counted:
            return self
        return ActionCounts(
            ran=self.ran + 1,
            failed=self.failed,
            unknown=self.unknown + 1,
            unfinished=[*self.unfinished, started.key],
        )

    def after_finish(self, finished: ActionFinished) -> "ActionCounts":
        if finished.key not in self.unfinished:
            return self
        unfinished = [key for key in self.unfinished if key != finished.key]
        failed, unknown = self.failed, self.unknown
        if finished.then and "question" in finished.then:  # It goes on once it has an answer.
            unfinished.append(finished.then["key"])
        elif finished.error != "unknown":
            unknown -= 1
            if finished.error:
                failed += 1
        return ActionCounts(ran=self.ran, failed=failed, unknown=unknown, unfinished=unfinished)


def add_counts(first: ActionCounts | None, second: ActionCounts | None) -> ActionCounts | None:
    """Adds the counts of different runs. If either is not known, neither is the sum."""
    if first is None or second is None:
        return None
    return ActionCounts(
        ran=first.ran + second.ran,
        failed=first.failed + second.failed,
        unknown=first.unknown + second.unknown,
    )


def describe_actions(
    latest: ActionCounts | None,
    total: ActionCounts | None,
    latest_span: str = "in this turn",
    total_span: str = "in the whole run",
) -> str | None:
    """Words the counts. It names their spans only if the latest work is not all of it."""
    if latest is None:
        return None
    ran = {0: "no actions ran", 1: "1 action ran"}.get(latest.ran, f"{latest.ran:,} actions ran")
    if latest == total:
        return ran + _describe_mishaps(latest)
    text = f"{ran} {latest_span}{_describe_mishaps(latest)}"
    return f"{text} ({total.ran:,} {total_span}{_describe_mishaps(total)})" if total else text


def _describe_mishaps(counts: ActionCounts) -> str:
    failed = f", {counts.failed:,} failed" if counts.failed else ""
    unknown = f", {counts.unknown:,} with no known outcome" if counts.unknown else ""
    return failed + unknown
