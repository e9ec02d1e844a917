"""Making a picture from a prompt."""

from functools import cache, partial

from graph_nerve.actions.action import Action, Args, CallContext, builtin
from graph_nerve.actions.arguments import text
from graph_nerve.actions.pictures import save_picture
from graph_nerve.actions.sandbox.policy import Sandbox
from graph_nerve.context.run import RunContext
from graph_nerve.core.errors import SetupError
from graph_nerve.core.outcome import Outcome, failure
from graph_nerve.core.variables import Variables
from graph_nerve.models.faults import with_retries
from graph_nerve.models.generators import expand_alias
from graph_nerve.models.images import DEFAULT_IMAGE_GENERATOR, connect_image_generator
from graph_nerve.spec.namespaces import IMAGE_VARIABLES
from graph_nerve.spec.references import look_up

_RETRIES = 2


def image_generator(run: RunContext, variables: Variables, sandbox: Sandbox | None) -> Action:
    name, size, steps = (look_up(variable, variables) for variable in IMAGE_VARIABLES)
    name = name and expand_alias(name)
    if sandbox and not (name or "").startswith("diffusers://"):
        sandbox.require_network("image_generator")
    connect = cache(partial(connect_image_generator, name or DEFAULT_IMAGE_GENERATOR, size, steps))

    @builtin("prompt", prompt=text("What the picture shows."), idempotent=False, prepare=connect)
    def image_generator(args: Args, context: CallContext) -> Outcome:
        """Make a picture from a description, and get the path of its file."""

        def attempt() -> bytes:
            return context.stop.run_with_timeout(
                context.timeout, partial(connect(), args["prompt"])
            )

        try:
            data = with_retries(attempt, _RETRIES, context.stop.sleep, run.warn)
        except TimeoutError:
            return failure(f"No picture came within {context.timeout:g} s.", "timeout")
        except SetupError as error:
            return failure(str(error))
        picture = save_picture(data, context.log)
        if not picture:
            return failure("The generator sent something that is not a picture.")
        return Outcome(content=str(context.log.path_of(picture)), pictures=[picture])

    return image_generator
