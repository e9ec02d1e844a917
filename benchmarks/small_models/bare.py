"""A bare loop: the model's own template, the task's tools only, and plain text ends it."""

import json
import re
import sys
from functools import cache
from pathlib import Path

from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from graph_nerve.models.local.weights import gguf_file

sys.path.append(str(Path(__file__).parents[1] / "bfcl"))
from peers import Peers

MODEL = "local://HuggingFaceTB/SmolLM3-3B"


@cache
def server():
    return Peers(gguf_file(MODEL.removeprefix("local://")), slots=1)


def run(system, task, max_iterations, max_output_tokens):
    """Returns the answer, or None at the limit, and a line for each call and reply."""
    tools = {tool.__name__: StructuredTool.from_function(tool) for tool in task.tools}
    offered = [convert_to_openai_tool(tool)["function"] for tool in tools.values()]
    messages = [{"role": "system", "content": system}, {"role": "user", "content": task.prompt}]
    lines = []
    for _ in range(max_iterations):
        text = server().complete(messages, offered, max_output_tokens)
        messages.append({"role": "assistant", "content": text})
        lines.append(" ".join(text.split()))
        calls = re.findall(r"(?s)<tool_call>(.*?)</tool_call>", text)
        if not calls:
            return text, lines
        for written in calls:
            try:
                call = json.loads(written)
                result = str(tools[call["name"]].invoke(call["arguments"]))
            except Exception as error:
                result = f"Error: {error}"
            messages.append({"role": "tool", "content": result})
            lines.append(f"    {result}")
    return None, lines
