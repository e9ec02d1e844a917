"""Finding what an author wrote that looks as if it did something, and doesn't."""

import re
from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from itertools import pairwise

from graph_nerve.core.text import did_you_mean

# Each row has what other tools call a guard or a limit, and our keys that do that job, best first.
_GUARDS = {
    r"((only|run|skip|enabled?)_)?(when|if|unless)|skip|(pre)?conditions?"
    r"|(is_)?(enabled?|disabled?|hidden)": (
        "if",
        "disabled",
        "hidden",
    ),
    r"(\w+_)?(approv(e|ed|als?|ers?)|confirm(ation|ed)?|consent|ask|human|dangerous|destructive)"
    r"(_\w+)?|(needs|requires?)_\w+|hitl|interrupt(_\w+)?|prompt_user|manual|interactive"
    r"|review(ed)?|supervised": ("confirm",),
    r"(fails?|abort|stop)_(if|on|when|unless)(_\w+)?|gate|asserts?": ("fail_if",),
    r"evaluators?|validat(e|ors?|ion)|verif(y|ier)": ("evaluator",),
    r"output(_schema)?|response_(format|schema)": ("output",),
    r"secrets?|sensitive|redact|mask": ("secrets",),
    r"hooks?|(before|after|pre|post)_?(call|tool\w*)|on_(pause|finish)": ("hooks",),
    r"depends(_on)?|dependencies|after|requires": ("needs",),
    r"(max_?)?(steps|iterations|iter|turns|tokens|cost|budget|calls)|(rate_)?limits?"
    r"|(step|token|cost)_limit|max_(tool_)?(calls|uses)": ("limits",),
    r"timeout(_\w+)?|time_limit|max_time|deadline": ("timeout", "time", "limits"),
    r"(max_)?(concurrency|parallel(ism)?|workers)": ("max_parallel",),
    r"(max_)?(rounds|loops|retries|attempts)|retry|while|repeat": ("max_rounds",),
    r"(allowed|denied|blocked|disallowed|forbidden)(_\w+)?|(allow|deny|block|white|black)_?list"
    r"|allow|(allow|deny|block|enabled|disabled|exclude)_\w+|deny|permissions?|guard(rail)?s?"
    r"|read_?only|dry_?run|safe(_mode)?|polic(y|ies)|restrict\w*|sandbox(ed)?|network|jail"
    r"|isolat\w+": ("sandbox", "confirm"),
}
_ELSEWHERE = {
    "if": "only a workflow's stage can have a condition, with 'if'",
    "confirm": "put 'confirm: true' on each action that needs approval",
    "fail_if": "put 'fail_if' at the top of the tasklet or workflow",
    "evaluator": "only a tasklet takes an 'evaluator'",
    "output": "only a tasklet takes 'output', with a JSON Schema",
    "secrets": "list the variables under 'secrets', at the top of the file",
    "hooks": "a tasklet or workflow takes 'hooks', with 'before_call', 'after_call', 'on_pause' "
    "and 'on_finish'",
    "needs": "only a workflow's stage can wait for another, with 'needs'",
    "limits": "a tasklet or workflow takes 'limits', with 'steps', 'tokens', 'cost' and 'time'",
    "timeout": "a tasklet takes 'timeout' for each action, and 'limits' with 'time' for itself",
    "max_parallel": "a tasklet, or a stage with 'for_each', takes 'max_parallel'",
    "max_rounds": "only a workflow's stage can repeat, with 'until' and 'max_rounds'",
    "sandbox": "a tasklet takes 'sandbox', 'using' and 'allow', and an action takes 'confirm'",
}
_APPROVAL_WORDS = ("approval", "approve", "confirm", "confirmation")
_BOUNDS = r"(exclusive_)?(min|max)(imum|_\w+)?|pattern|regex|choices|options|values|const|range"
_RUNS = r"commands?|cmd|run|script|exec(ute)?|shell|bash|sh|uses"
# Other MCP clients' keys for asking less. A pasted block keeps them, and they forbid nothing.
_PASTED = ("auto_approve", "always_allow")
# One key of each section that holds nothing but guards: `limits`, `sandbox` and `hooks`.
_GUARD_SECTIONS = {"steps", "hide", "before_call"}
_NAME = r"[A-Z][A-Z0-9_]+"
_OTHER_SPELLINGS = (
    r"\$\{+\s*(?:env[:.])?([A-Za-z_]\w*)(?::-[^}]*)?\s*\}+|\{\{\s*([A-Za-z_]\w*)\s*\}\}"
    rf"|\{{({_NAME})\}}|%({_NAME})%"
)
_QUOTED = r"\$\$\{?\w*|`+[^`]*`+"  # A doubled dollar and Markdown's code are meant as they are.


def explain_false_guard(key: str, fields: Collection[str]) -> str | None:
    """Says what would work, if the unknown `key` reads as a guard or a limit."""
    key = re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", key.strip()).lower()
    if _GUARD_SECTIONS.intersection(fields):
        return did_you_mean(key.removeprefix("max_"), fields)
    if "enum" in fields and re.fullmatch(_BOUNDS, key):
        return "use 'enum' or 'format', or check the value in the action"
    if "disabled_tools" in fields and key in _PASTED:
        return None
    if any(get_close_matches(word, _APPROVAL_WORDS, cutoff=0.85) for word in key.split("_")):
        key = "confirm"
    if re.fullmatch(r"read_?only|dry_?run", key) and "tool" not in fields:
        return "run with --read-only, which offers only the actions that have 'read_only: true'"
    for pattern, ours in _GUARDS.items():
        if re.fullmatch(pattern, key):
            usable = [name for name in ours if name in fields and name != "limits"]
            if usable:
                return f"use '{usable[0]}'"
            return _ELSEWHERE[ours[0]]
    return None


def is_metadata(key: str, fields: Collection[str]) -> bool:
    """Checks for a key that describes a file. On a stage or an action, `requires` is a guard."""
    if key == "requires":
        return "inputs" in fields and "needs" not in fields
    return key in ("author", "authors", "tags", "license", "homepage", "keywords", "metadata")


def names_a_command(key: str) -> bool:
    """Checks whether `key` is what another program calls our `tool`."""
    return bool(re.fullmatch(_RUNS, key))


def find_placeholders(words: Sequence[str]) -> Iterator[str]:
    """Yields the name in each `{{ name }}` of a command, unless it is in a program's own format."""
    command = " ".join(words)
    for found in re.finditer(r"(?<!\$)\{\{\s*([A-Za-z_]\w*)\s*\}\}", command):
        if not re.search(r"--(format|template)\b", command[: found.start()]):
            yield found[1]


def find_wildcards(words: Sequence[str]) -> Iterator[str]:
    """Yields each word that only a shell would expand, unless it is the value of an option."""
    if {"ssh", "scp", "git", "rsync"}.intersection(words):  # These expand patterns themselves.
        return
    for before, word in pairwise(words):
        is_value = re.fullmatch(r"-c|-e|--\w[\w-]*|-i?(name|path)|-g", before)
        if not is_value and re.fullmatch(r"~/\S*|[\w./$-]*(?<!\.)\*[\w./*-]*", word):
            yield word


def find_unfilled(text: str, *, is_template: bool) -> Iterator[tuple[str, str]]:
    """Yields the name of each variable in `text` that would stay as written, and what to do."""
    plain = "" if is_template else rf"|\$({_NAME})\b"
    for found in re.finditer(f"{_QUOTED}|{_OTHER_SPELLINGS}{plain}", text):
        if found.lastindex:
            name = found[found.lastindex]
            cure = f"write ${name}" if is_template else f"use ${name} in 'prompt' instead"
            subject = "a variable" if is_template else "filled here"
            yield name, f"{found[0]} is not {subject}, so it stays as it is: {cure}"
