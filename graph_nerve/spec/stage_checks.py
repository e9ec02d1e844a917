"""Rules for a workflow's stages: their names, their graph and their expressions."""

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import takewhile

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
        problems = (*_key_problems(workflow, name, stage), *_expression_problems(workflow, name))
        for one in (*problems, *_variable_problems(workflow, name, stage)):
            yield one._replace(path=("tasks", name, *one.path))
    needed = {one.name for one in find_references(workflow.report or "") if one.default is None}
    sure = workflow.set_by({name for name, one in workflow.tasks.items() if not one.condition})
    for name in sorted(needed & workflow.set_by({*workflow.tasks}) - sure):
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
    partners = {"max_rounds": "until", "max_parallel": "for_each"} | dict.fromkeys(
        TOOL_KEYS, "tool"
    )
    for key, partner in partners.items():
        if key in stage.model_fields_set and not getattr(stage, partner):
            text = f"'{key}' does nothing in a stage with no '{partner}': add that, or remove this"
            yield Problem((key,), text)


def _variable_problems(workflow: Workflow, name: str, stage: Stage) -> Iterator[Problem]:
    if tasklet := workflow.children.get(name):
        read = {one.name.upper() for one in tasklet.references()}
        for variable in (one for one in stage.passed if one.upper() not in read):
            text = f"this stage never reads ${variable}: use it in its tasklet or command"
            # An evaluator gets every variable, so it may be the reader.
            yield Problem(("with", variable), text, fatal=not tasklet.evaluator)
    for other, above in takewhile(lambda pair: pair[0] != name, workflow.tasks.items()):
        if not stage.store_to or stage.store_to != above.store_to:
            continue
        is_ordered = other in workflow.ancestors(name) or name in workflow.ancestors(other)
        if not (is_ordered or (stage.condition and above.condition)):
            text = f"{other} runs beside this stage and sets ${stage.store_to} too: rename one"
            yield Problem(("store_to",), text)


def _expression_problems(workflow: Workflow, name: str) -> Iterator[Problem]:
    stage = workflow.tasks[name]
    for path, source in stage.expressions():
        from graph_nerve.spec.expressions import ExpressionError, explain_unknown, names_in

        subject = f"'{path[-1]}'"
        try:
            read = names_in(source)
        except ExpressionError as error:
            yield Problem(path, f"{subject}: {error}")
            continue
        in_round = bool(stage.until) and path[0] != "if"
        earlier = workflow.ancestors(name) | ({name} if in_round else set())
        known = [*map(identifier_of, earlier), *filter(None, workflow.set_by(earlier))]
        known += workflow.inputs
        known += ["round"] * in_round + ["item"] * (path[0] == "with" and bool(stage.for_each))
        for word in sorted(read):
            stages = [one for one in workflow.tasks if identifier_of(one) == word]
            if stages[1:]:
                problem = f"could mean {' or '.join(stages)}: rename one"
            elif word in known and not workflow.is_secret(word):
                continue
            elif stages == [name]:
                problem = "is this stage, which has no result yet: name an earlier one"
            elif stages:
                problem = f"may not have run yet: add '{stages[0]}' to 'needs'"
            elif workflow.is_secret(word):
                problem = "is a secret, which no expression sees: read it in the tasklet"
            elif word == "item":
                problem = "exists only under 'with', in a stage that has 'for_each'"
            elif not word.isupper():
                problem = f"is no stage: {explain_unknown(word, sorted(known))}"
            else:
                continue
            yield Problem(path, f"in {subject}, '{word}' {problem}")
