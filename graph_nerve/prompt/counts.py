"""Using the server's count of the last request, since our own estimate errs high.

Between cuts a request only grows. So its size is the server's count of the last one, plus our
estimate of what is new. No ratio is assumed, and text that gets denser is never taken for less.
"""

import re
from collections.abc import Iterable

from graph_nerve.core.records import CountedRequest, ModelProfile
from graph_nerve.prompt.draft import Draft
from graph_nerve.prompt.formats.base import Prompt
from graph_nerve.prompt.window import message_text

_LEAST_BELIEVED = 256  # Mocks and proxies report a small constant.
_PIECE = re.compile(r"\w{1,8}")


def learn_count(draft: Draft, sent: Prompt, tokens: int) -> ModelProfile:
    """Returns the profile with the server's count of the draft's request, if that is believable.

    `sent` is the draft's prompt as it was sent, which the assist rules may have narrowed.
    """
    profile, earlier = draft.profile, draft.counted_start
    if not tokens or profile.get("ignores_counts"):
        return profile
    if earlier:
        least_growth = _least_tokens(map(message_text, sent.history[earlier["messages"] :]))
        # A count that grows too little is a constant, or leaves out the cached prefix.
        if least_growth > 0 and tokens - earlier["tokens"] < least_growth:
            return without_counts(profile)
    if tokens < _LEAST_BELIEVED:
        return profile
    if earlier:
        least = earlier["least"] + least_growth
    else:
        opening = sent.system, sent.task, draft.call_format.instructions(sent)
        least = _least_tokens([*opening, *map(message_text, sent.history)])
    if tokens < least:
        return profile
    counted = CountedRequest(
        tokens=tokens,
        estimate=draft.own_estimate if sent is draft.prompt else draft.estimate(sent),
        least=least,
        messages=len(sent.history),
        checksum=draft.checksum_of_start(len(sent.history)),
    )
    return profile | {"counted": counted}


def without_counts(profile: ModelProfile) -> ModelProfile:
    """Returns the profile of a server whose counts have proved wrong."""
    changed = profile | {"ignores_counts": True}
    changed.pop("counted", None)
    return changed


def _least_tokens(texts: Iterable[str]) -> int:
    """Returns a size that no tokenizer goes below: half a token for each short word."""
    return len(_PIECE.findall(" ".join(texts))) // 2
