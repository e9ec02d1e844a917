"""Putting together the graphs of a tasklet or workflow, and of all the tasklets that it runs."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from langgraph.types import Checkpointer

from graph_nerve.core.errors import UsageError
from graph_nerve.core.events import Notice
from graph_nerve.graph.agent import Agent, current_generator
from graph_nerve.graph.build import Graph, build
from graph_nerve.graph.children import sub_agent
from graph_nerve.graph.confinement import flag_sandbox, sandbox_for
from graph_nerve.graph.consultation import ModelConsultation
from graph_nerve.graph.session import Session
from graph_nerve.graph.workflow import build_workflow
from graph_nerve.models.connect import GeneratorLike, name_of
from graph_nerve.models.providers import anchored
from graph_nerve.spec.action import ActionSpec
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.spec.variables import look_up
from graph_nerve.spec.workflow import Runnable
from graph_nerve.tools.action import Action, Catalog, Handler
from graph_nerve.tools.catalog import build_catalog
from graph_nerve.tools.sandbox import Sandbox
from graph_nerve.tools.supplies import Supplies


@dataclass(frozen=True)
class Assembler:
    session: Session
    generator: GeneratorLike
    judge: GeneratorLike | None = None
    tools: Sequence[Action] = ()
    model_options: Mapping[str, Any] = field(default_factory=dict)
    """They go with the generator: a child that names its own inherits none."""
    sandbox: Sandbox | None = None

    def graph(
        self, definition: Runnable, checkpointer: Checkpointer = None, prompt: str | None = None
    ) -> Graph:
        written_for = definition.generator or name_of(self.generator)
        fits = written_for.partition("://")[0] == name_of(self.generator).partition("://")[0]
        options = (definition.model_options if fits else {}) | self.session.settings.model_options
        sandbox = sandbox_for(definition, self.session, flag_sandbox(definition, self.session))
        root = replace(self, model_options=options, sandbox=sandbox)
        try:
            if isinstance(definition, Tasklet):
                catalog = root._catalogs(definition, self.generator, False, self.tools)
                agent = Agent(definition, catalog, self.generator, self.session, prompt)
                agent = replace(agent, model_options=options, sandbox=sandbox)
                return build(agent, checkpointer)
            stages = {}
            for name, tasklet in definition.children.items():
                named = definition.tasks[name].generator
                own = anchored(named, definition.folder) if named else _own_generator(tasklet)
                stages[name] = root._nested("stage", tasklet, own, self.generator, self.tools)
            return build_workflow(definition, stages, self.session, prompt, checkpointer)
        except BaseException:
            self.session.close()  # Some servers may have started.
            raise

    def supplies(self, generator: GeneratorLike, *, pinned: bool) -> Supplies:
        session = self.session
        return Supplies(
            spawn=partial(self._spawn, generator),
            consult=lambda context: ModelConsultation(
                session, current_generator(generator, pinned), context, self.model_options
            ),
            notify=lambda text: session.emit(Notice(text=text)),
            processes=session.processes,
            stop=session.stop,
            variables={**session.variables, **session.secrets},
            user_set=session.user_set,
            working_folder=session.working_folder,
            embedder=session.settings.embedder,
            sandbox=self.sandbox,
            mask=session.mask,
        )

    def _catalogs(
        self, tasklet: Tasklet, generator: GeneratorLike, pinned: bool, tools: Sequence[Action]
    ) -> Callable[[Mapping[str, str]], Catalog]:
        """One catalog for each set-up, which a graph's input or an earlier stage may decide."""
        if tools and self.sandbox:
            raise UsageError(
                f"{tools[0].name} would run in this process, outside the sandbox: "
                "put it in a file, and name that with 'python:' in the tasklet"
            )
        session, supplies = self.session, self.supplies(generator, pinned=pinned)
        wanted = [one for box in tasklet.toolboxes for one in box.set_up_by()]
        made: dict[tuple[str | None, ...], Catalog] = {}
        making, processes = threading.Lock(), session.processes.enter_context(ExitStack())

        def catalog_for(values: Mapping[str, str]) -> Catalog:
            identity = tuple(look_up(one.name, values) for one in wanted)
            with making, session.masking_errors():
                if identity not in made:
                    if session.resumable:  # One step at a time, so no other set-up is in use.
                        made.clear()
                        processes.close()
                    own = replace(supplies, variables=values, processes=processes)
                    catalog = build_catalog(tasklet, own, tools)
                    for action in catalog.values():
                        if action.prepare:
                            action.prepare()
                    made[identity] = catalog
                return made[identity]

        known = supplies.variables
        if session.resumable and all(
            d is not None or look_up(n, known) is not None for n, d in wanted
        ):
            catalog_for(known)  # Now, so that a fault shows before the first step.
        return catalog_for

    def _spawn(self, inherited: GeneratorLike, spec: ActionSpec, child: Tasklet) -> Handler:
        own = _own_generator(child)
        if spec.judge:
            own = self.judge or own or os.environ.get("NERVE_JUDGE")
        if spec.timeout:
            limits = child.limits.model_copy(update={"time": spec.timeout})
            child = child.model_copy(update={"limits": limits})
        return sub_agent(*self._nested("sub-agent", child, own, inherited))

    def _nested(
        self,
        role: Literal["stage", "sub-agent"],
        tasklet: Tasklet,
        own: GeneratorLike | None,
        inherited: GeneratorLike,
        tools: Sequence[Action] = (),
    ) -> tuple[Agent, Graph]:
        generator = own or inherited
        options = {**({} if own else self.model_options), **tasklet.model_options}
        sandbox, pinned = sandbox_for(tasklet, self.session, self.sandbox), bool(own)
        inner = replace(self, model_options=options, sandbox=sandbox)
        catalog = inner._catalogs(tasklet, generator, pinned, tools)
        agent = Agent(
            tasklet, catalog, generator, self.session, None, role, pinned, options, sandbox
        )
        return agent, build(agent)


def _own_generator(tasklet: Tasklet) -> GeneratorLike | None:
    return anchored(tasklet.generator, tasklet.folder) if tasklet.generator else None
