"""The recipes for evaluation and for scripted replies, run as the docs print them."""

import json
import re
from pathlib import Path

from tests.support.server import Loose

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, heading):
    section = (DOCS / page).read_text().split(f"## {heading}")[1].split("\n## ")[0]
    return re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)


def test_choosing_between_two_prompts(space, server):
    tasklet, cases, command, shown = blocks("evaluation.md", "Choose between two prompts")
    space.write("short.yml", tasklet)
    space.write("detailed.yml", tasklet.replace("tickets.", "tickets. Money is billing."))
    space.write("tickets.csv", cases)

    def route(request):
        is_billing = "charged" in request.last or "Money" in request.text
        team = "billing" if is_billing and "crashes" not in request.last else "technical"
        return Loose(json.dumps({"team": team}))

    server.script(*[route] * 24)
    generator = server.generator("ollama")
    printed = space.cli(*command.replace("ollama://qwen3", generator).split()[1:])
    assert shown.replace("ollama://qwen3", generator) in printed.out


def test_ci_with_no_model(space):
    tasklet, suite, command = blocks("evaluation.md", "Run in CI with no model")
    space.write("count.yml", tasklet)
    space.write("suite.yml", suite)
    assert space.cli(*command.split()[1:]).code == 0
    space.write("count.yml", tasklet.replace("wc -l", "wc --lnies"))
    assert space.cli(*command.split()[1:]).code == 1


def test_typed_output_in_a_script(space):
    _, output, by_call, by_text = blocks("models.md", "Scripted replies")
    for script, using in ((by_call, "[task]"), (by_text, "[]")):
        space.write("task.yml", f"system_prompt: Hi.\nprompt: Go.\nusing: {using}\n{output}")
        run = space.play(generator=f"replay://{space.write('script.yml', script)}").run
        assert run.result == {"city": "Oslo", "days": 3}
