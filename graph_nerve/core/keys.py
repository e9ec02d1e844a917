"""The keys under which the journal has each step, call and stage.

2            step 2 of an agent, or stage 2 of a workflow
2.1          the first call of step 2
2.1+         the next link of that call's chain
2@3          the third round of stage 2
2[5]         the fifth item of stage 2
2[5]/        the agent that runs inside that item
2[5]/1.2     the second call of that agent's first step
2.1#NOTE     something that belongs to a call or a step, such as a hook
"""

import re

_PART = re.compile(r"(?P<number>\d+)(@(?P<round>\d+))?(\[(?P<item>\d+)])?(?P<call>\.\d+)?")
_EVALUATOR = ".evaluator"


class CallKey(str):
    """A key of the journal. It is a text, so it is stored and compared as one.

    The properties describe its last part, which is the one after the last `/`.
    """

    def inside(self) -> "CallKey":
        """Returns the key of the agent that runs inside this call or stage."""
        return CallKey(f"{self}/")

    def step(self, number: int) -> "CallKey":
        """Returns the key of a step of this agent. The top level's own key is empty."""
        return CallKey(f"{self}{number}")

    def call(self, number: int) -> "CallKey":
        return CallKey(f"{self}.{number}")

    def next_link(self) -> "CallKey":
        return CallKey(f"{self}+")

    def evaluator(self) -> "CallKey":
        """Returns the key of the evaluator's run after this call."""
        return CallKey(f"{self}{_EVALUATOR}")

    def round(self, number: int) -> "CallKey":
        return CallKey(f"{self}@{number}")

    def item(self, number: int) -> "CallKey":
        return CallKey(f"{self}[{number}]")

    def with_note(self, note: object) -> "CallKey":
        return CallKey(f"{self}#{note}")

    @property
    def without_note(self) -> "CallKey":
        return CallKey(self.partition("#")[0])

    @property
    def without_item(self) -> "CallKey":
        """For an item's key, that of its stage or round."""
        return CallKey(re.sub(r"\[\d+]$", "", self))

    @property
    def first_link(self) -> "CallKey":
        """The call that the model made, of which this may be a later link."""
        return CallKey(self.rstrip("+"))

    @property
    def evaluated_call(self) -> "CallKey":
        """For an evaluator's key, the call that it judged. Any other key stays as it is."""
        return CallKey(self.removesuffix(_EVALUATOR))

    @property
    def agent(self) -> "CallKey":
        """The key of the agent that this belongs to."""
        outer, separator, _ = self.rpartition("/")
        return CallKey(outer + separator)

    @property
    def parts(self) -> list["CallKey"]:
        """The stages and calls around this, outermost first, and last its own part."""
        return [CallKey(part) for part in self.split("/")]

    @property
    def number(self) -> int | None:
        """The number of its step or stage. None if it is the key of neither, nor of a call."""
        return self._field("number")

    @property
    def round_number(self) -> int | None:
        return self._field("round")

    @property
    def item_number(self) -> int | None:
        return self._field("item")

    @property
    def is_call(self) -> bool:
        """Whether it is an agent's call, and not a step, a stage or an item."""
        found = _PART.match(self.parts[-1])
        return bool(found and found["call"])

    @property
    def order(self) -> list[int]:
        """Sorts keys as their numbers do, so that item 9 comes before item 10."""
        return [int(number) for number in re.findall(r"\d+", self)]

    def _field(self, name: str) -> int | None:
        found = _PART.match(self.parts[-1])
        return int(found[name]) if found and found[name] else None
