"""Using the server's count of the last request, since our own estimate errs high.

Between cuts a request only grows. So its size is the server's count of the last one, plus our
estimate of what is new. No ratio is assumed, and text that gets denser is never taken for less.
"""

import re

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
    counted = CountedRequest(
        tokens=tokens,
        estimate=draft.estimate(sent),
        least=_least_tokens(draft, sent),
        messages=len(draft.prompt.history),
        checksum=draft.checksum_of_start(len(draft.prompt.history)),
    )
    if earlier:
        least_growth = counted["least"] - earlier["least"]
        # A count that grows too little is a constant, or leaves out the cached prefix.
        if least_growth > 0 and tokens - earlier["tokens"] < least_growth:
            return without_counts(profile)
    if tokens < max(counted["least"], _LEAST_BELIEVED):
        return profile
    return profile | {"counted": counted}


def without_counts(profile: ModelProfile) -> ModelProfile:
    """Returns the profile of a server whose counts have proved wrong."""
    changed = profile | {"ignores_counts": True}
    changed.pop("counted", None)
    return changed


def _least_tokens(draft: Draft, prompt: Prompt) -> int:
    """Returns a size that no tokenizer goes below: half a token for each short word."""
    texts = [prompt.system, prompt.task, draft.call_format.instructions(prompt)]
    texts += map(message_text, prompt.history)
    return len(_PIECE.findall(" ".join(texts))) // 2
