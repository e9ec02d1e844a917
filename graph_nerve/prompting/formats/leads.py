"""Values to try next. Told not to repeat a call, a small model repeats it; a schema stops that."""

import re

from graph_nerve.core.outcome import Call
from graph_nerve.prompting.formats import steps
from graph_nerve.prompting.formats.contract import Turn
from graph_nerve.tools.action import Action

_MOST = 60
_FORMS = ("@", r"\.[a-z]", r"^[\d.]+$", r"\d", "^[A-Z]")
_FILE = re.compile(r"(?<![\w@./-])[\w/-]{2,}\.[a-z]{2,4}(?![\w@]|\.\w)")
_EXAMPLE = re.compile(r"(?i)(?:like|e\.g\.|example|such as)\W+([a-z]+[-_]?)(\d+)\b")
_BESIDE = r",| (and|or|with|without|including|plus|minus|than|besides|versus) "
_PATH = re.compile(r"(?<![\w:/.~-])((?:/[\w.-]+)+)/([\w.-]+)")
# Names of several words, and single words or codes, but no labels such as `status:`.
_VALUE = re.compile(r"(?:[A-Z][a-z]+(?: [A-Z][a-z]+)+|[\w/][\w.@/-]*\w)(?![\w-]|\"?:)")


def apply_to(action: Action) -> bool:
    """Only where a wrong guess does no harm."""
    if len(action.parameters) != 1 or not steps.only_reads(action):
        return False
    [schema] = action.parameters.values()
    return schema.get("type") == "string" and "enum" not in schema


def narrowed(action: Action, turn: Turn) -> list[Action]:
    """The action, taking only values that it has not had yet. Nothing, if there are none."""
    calls = steps.tried(turn)
    own = [call for call in calls if call.name == action.name]
    used = [str(value) for call in own for value in call.args.values()]
    outputs = "\n".join(call.output for call in calls[::-1] if call.succeeded)
    if own[-1].succeeded:
        values = _siblings(used[-1], turn.task, outputs) if used else []
    elif sum(not call.succeeded for call in own) < 3:
        values = _VALUE.findall(f"{_examples_applied(own[-1].output, turn.task)}\n{outputs}")
        values += _names_in(turn.task)
    else:
        values = []
    spent = {word for value in used for word in (value.lower(), *value.lower().split())}
    fresh = [v for v in values if v.lower() not in spent | {action.name.lower()}]
    fresh = [value for value in dict.fromkeys(fresh) if not steps.FILLER.fullmatch(value)]
    return _taking(action, fresh[:_MOST])


def _examples_applied(error: str, task: str) -> str:
    """An example of an id is another's, so it is given the task's number."""
    numbers = re.findall(r"\d+", task)
    if len(numbers) != 1:
        return error
    return _EXAMPLE.sub(lambda found: found[1] + numbers[0].zfill(len(found[2])), error)


def _names_in(task: str) -> list[str]:
    return [value for value in _VALUE.findall(task.partition(" ")[2]) if _form(value)]


def handed_on(turn: Turn) -> list[Action]:
    """Unread actions whose argument the last result names a value for, held to that value."""
    found = []
    for last in steps.succeeded(turn)[-1:]:
        source = turn.actions.get(last.name)
        gives = steps.subject(source) if source and len(last.output) < 40 else set()
        for action in filter(apply_to, steps.unread(turn)):
            noun = _noun(action)
            label = rf"""(?i)\b{re.escape(noun)}\w*["']?[:=] *["']?(.+?)(?:["',;}}]|\.? *$|\. )"""
            values = re.findall(label, last.output, re.MULTILINE)
            if steps.stems(noun) & gives - steps.stems(" ".join(last.args)):
                values = values or [last.output]
            found += _taking(action, values[:_MOST])
    return found


def feeding(action: Action, turn: Turn) -> list[Action]:
    """Unread actions that are named after what `action` takes, and take something else."""
    taken = steps.stems(_noun(action))
    named = (other for other in steps.unread(turn) if steps.stems(other.name) & taken)
    return [other for other in named if not steps.stems(" ".join(other.parameters)) & taken]


def instead_of(call: Call, turn: Turn) -> list[Action]:
    """What to offer if the call reads with a value that is another action's, or is made up."""
    action = turn.actions.get(call["name"])
    if not action or not apply_to(action):
        return []
    value = " ".join(map(str, call["args"].values()))

    def is_for(one: Action) -> bool:  # As "order 17" is for an action that takes an `order_id`.
        return bool(re.search(rf"(?i)\b{re.escape(f'{_noun(one)} {value}')}\b", turn.task))

    owners = [other for other in filter(apply_to, steps.unread(turn)) if is_for(other)]
    if owners and _form(value) and not is_for(action):
        return [taking for other in owners for taking in _taking(other, [value])]
    if found := _found_through(value, action, turn):
        return _taking(action, [found])
    words = set(re.findall(r"\w+", value.lower()))
    if words and words.isdisjoint(re.findall(r"\w+", _shown(turn).lower())):
        return handed_on(turn) or feeding(action, turn)
    return []


def _found_through(value: str, action: Action, turn: Turn) -> str | None:
    """In "the phone of the boss of Ann", the second action is not for Ann but for her boss."""
    for last in steps.succeeded(turn)[-1:]:
        named = [steps.stems(name) & steps.stems(turn.task) for name in (last.name, action.name)]
        is_nested = all(named) and named[0] != named[1] and not re.search(_BESIDE, turn.task)
        is_alike = _VALUE.fullmatch(last.output) and _form(last.output) == _form(value)
        is_amount = re.fullmatch(r"[\d.]+", last.output)  # It only looks like an id.
        if is_nested and is_alike and not is_amount and list(last.args.values()) == [value]:
            return last.output
    return None


def _shown(turn: Turn) -> str:
    return f"{turn.briefing} {steps.as_facts(steps.succeeded(turn))}"


def _noun(action: Action) -> str:
    return next(iter(action.parameters)).partition("_")[0]


def in_no_folder(value: object, turn: Turn) -> object:
    """Without the folders that the model has made up for files that the task names."""
    shown = _shown(turn)
    named = {word.rstrip(".") for word in re.findall(r"[\w./-]+", turn.task)}

    def bare(path: re.Match[str]) -> str:
        folder = path[1].strip("/").rpartition("/")[2]
        is_known = re.search(rf"(?i)\b{re.escape(folder)}(?!\w)", shown.replace(path[2], ""))
        is_suggested = any(
            path[0] in call.output and path[0] not in str(call.args) for call in steps.tried(turn)
        )
        return path[2] if path[2] in named and not is_known and not is_suggested else path[0]

    return _PATH.sub(bare, value) if isinstance(value, str) else value


def _siblings(value: str, task: str, outputs: str) -> list[str]:
    """Values of the same form, or, for a plain word, those in a like place of the task."""
    if form := _form(value):
        others = _VALUE.findall(task)[1:] + _VALUE.findall(outputs)
        return [other for other in others if _form(other) == form]
    before = re.findall(rf"(\w+) {re.escape(value)}\b", task)
    marks = "|".join([",", *(rf"\b{word}" for word in ("and", "or", *before))])
    return re.findall(rf"(?={marks})\S+ (?=(\w+)(?:[,.?]|$| and | or ))", task)


def _form(value: str) -> int:
    return next((n for n, form in enumerate(_FORMS, 1) if re.search(form, value)), 0)


def pointed_to(answer: str, turn: Turn) -> list[Action]:
    """The action that just read a file, taking the unread files that it led the answer to."""
    *_, last = calls = steps.tried(turn)
    action = turn.actions.get(last.name)
    if not (action and apply_to(action) and last.succeeded and _FILE.search(str(last.args))):
        return []
    known = f"{turn.task} {[call.args for call in calls]}"
    names = dict.fromkeys(_FILE.findall(answer))
    return _taking(action, [name for name in names if name in last.output and name not in known])


def _taking(action: Action, values: list[str]) -> list[Action]:
    properties = {name: {"enum": values} for name in action.parameters}
    schema = action.args_schema | {"properties": properties}
    return [action.model_copy(update={"args_schema": schema})] if values else []
