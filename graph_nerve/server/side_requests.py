"""A chat front end's own requests, such as for a title, which must not run a tasklet's actions.

Open WebUI removes its `metadata.task` before it sends one. So it either names another model, by
its Task Model setting, or sends a header that the operator has added to the connection.
"""

from graph_nerve.server.served import ServedTasklet
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.spec.workflow import parts_of

NO_ACTIONS = "graph-nerve.no-actions"  # No served tasklet's name has a dot.
TASK_HEADER = "X-OpenWebUI-Task"
ADVICE = (
    f"in Open WebUI, set the Task Model to {NO_ACTIONS}, "
    "or its requests for a title, tags and follow-ups will each run the tasklet again"
)


def without_actions(served: ServedTasklet) -> ServedTasklet:
    """Returns an agent that only replies, on the tasklet's model."""
    parts = (one for one in parts_of(served.tasklet) if isinstance(one, Tasklet) and one.generator)
    source = served.tasklet
    if not source.generator and not isinstance(source, Tasklet):
        source = next(parts, source)
    plain = Tasklet(
        name=NO_ACTIONS,
        system_prompt="Reply in the form that the message asks for.",
        using=(),
        ends_on="text",
        folder=source.folder,
        generator=source.generator,
        model_options=source.model_options,
        limits=served.tasklet.limits,
    )
    return ServedTasklet(plain, {})
