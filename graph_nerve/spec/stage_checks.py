"""Rules for a workflow's stages: their names, their graph and their expressions."""

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from graph_nerve.core.text import did_you_mean
from graph_nerve.spec.references import find_references
from graph_nerve.spec.section import Problem
from graph_nerve.spec.workflow import TOOL_KEYS, Stage, Workflow, identifier_of

MAX_STAGES = 100


def find_stage_problems(workflow: Workflow) -> Iterator[Problem]:
    if not workflow.tasks:
        yield Problem(("tasks",), "a workflow needs stages: put 'NAME:' lines under 'tasks'")
    if len(workflow.tasks) > MAX_STAGES:
        yield Problem(("tasks",), f"a workflow has {MAX_STAGES} stages at most: use 'for_each'")
        return
    try:
        TopologicalSorter(workflow.needs).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        first = next(name for name in cycle if workflow.tasks[name].needs)
        cure = "remove one from 'needs' (a stage with no 'needs' waits for the one above)"
        yield Problem(("tasks", first, "needs"), f"{' needs '.join(cycle)}, in a cycle: {cure}")
    for name, stage in workflow.tasks.items():
        for find in (_key_problems, _expression_problems, _variable_problems):
            for problem in find(workflow, name, stage):
                yield problem._replace(path=("tasks", name, *problem.path))
    yield from _report_problems(workflow)


def _report_problems(workflow: Workflow) -> Iterator[Problem]:
    needed = {name for name, default in find_references(workflow.report or "") if default is None}
    always_run = {name for name, stage in workflow.tasks.items() if not stage.condition}
    maybe_unset = workflow.set_by(set(workflow.tasks)) - workflow.set_by(always_run)
    for name in sorted(needed & maybe_unset):
        text = f"${name} is not set if its stage is skipped: give it a default, as ${name}||none"
        yield Problem(("report",), text, fatal=False)


def _key_problems(workflow: Workflow, name: str, stage: Stage) -> Iterator[Problem]:
    if re.search(r"[:|]|\A(__.*__)?\Z", name) or not name.isprintable():  # LangGraph's own marks.
        yield Problem((), f"'{name}' won't do for a stage: use letters and digits")
    for need in stage.needs or ():
        if need not in workflow.tasks:
            text = f"there is no stage '{need}': {did_you_mean(need, workflow.tasks)}"
            yield Problem(("needs",), text)
    if stage.tool and stage.tasklet:
        yield Problem(("tool",), "a stage has 'tasklet' or 'tool': keep one")
    if stage.until and not stage.max_rounds:
        yield Problem(("until",), "a loop needs a bound: add 'max_rounds', such as 3")
    for variable in filter(workflow.is_secret, [*stage.passed, stage.store_to or ""]):
        text = f"the secret {variable} is never stored, so a stage can't set it: rename this"
        yield Problem(("with",), text)
    partners = {"max_rounds": "until", "max_parallel": "for_each"}
    partners |= dict.fromkeys(TOOL_KEYS, "tool")
    for key, partner in partners.items():
        if key in stage.model_fields_set and not getattr(stage, partner):
            text = f"'{key}' does nothing in a stage with no '{partner}': add that, or remove this"
            yield Problem((key,), text)


def _variable_problems(workflow: Workflow, name: str, stage: Stage) -> Iterator[Problem]:
    if tasklet := workflow.children.get(name):
        read = {reference.name.upper() for reference in tasklet.references()}
        for variable in stage.passed:
            if variable.upper() not in read:
                text = f"this stage never reads ${variable}: use it in its tasklet or command"
                # An evaluator gets every variable, so it may be the reader.
                yield Problem(("with", variable), text, fatal=not tasklet.evaluator)
    for above_name, above in workflow.tasks.items():
        if above_name == name:
            break
        if not stage.store_to or stage.store_to != above.store_to:
            continue
        is_ordered = above_name in workflow.ancestors(name) or name in workflow.ancestors(
            above_name
        )
        if not (is_ordered or (stage.condition and above.condition)):
            text = f"{above_name} runs beside this stage and sets ${stage.store_to} too: rename one"
            yield Problem(("store_to",), text)


def _expression_problems(workflow: Workflow, name: str, stage: Stage) -> Iterator[Problem]:
    for path, source in stage.expressions():
        # Jinja is slow to import, so only a workflow that has an expression pays for it.
        from graph_nerve.spec.expressions import ExpressionError, names_in

        subject = f"'{path[-1]}'"
        try:
            read = names_in(source)
        except ExpressionError as error:
            yield Problem(path, f"{subject}: {error}")
            continue
        readable = _readable_names(workflow, name, path[0])
        for word in sorted(read):
            if problem := _explain_name(word, readable, workflow, name):
                yield Problem(path, f"in {subject}, '{word}' {problem}")


def _readable_names(workflow: Workflow, name: str, key: str) -> list[str]:
    """Returns the names that the expression under a stage's `key` may read."""
    stage = workflow.tasks[name]
    earlier = workflow.ancestors(name)
    names = list(workflow.inputs)
    if stage.until and key != "if":  # Inside a loop, the stage's last round has a result.
        earlier.add(name)
        names.append("round")
    if stage.for_each and key == "with":
        names.append("item")
    return [*names, *map(identifier_of, earlier), *filter(None, workflow.set_by(earlier))]


def _explain_name(word: str, readable: list[str], workflow: Workflow, name: str) -> str | None:
    """Says why an expression of the stage `name` can't read `word`, or returns None if it can."""
    from graph_nerve.spec.expressions import explain_unknown

    stages = [stage for stage in workflow.tasks if identifier_of(stage) == word]
    if len(stages) > 1:
        return f"could mean {' or '.join(stages)}: rename one"
    if word in readable and not workflow.is_secret(word):
        return None
    if stages == [name]:
        return "is this stage, which has no result yet: name an earlier one"
    if stages:
        return f"may not have run yet: add '{stages[0]}' to 'needs'"
    if workflow.is_secret(word):
        return "is a secret, which no expression sees: read it in the tasklet"
    if word == "item":
        return "exists only under 'with', in a stage that has 'for_each'"
    if word.isupper():  # A variable, which may come from -D or the environment.
        return None
    return f"is no stage: {explain_unknown(word, sorted(readable))}"
