"""The bare model and LangChain's `create_agent`, on llama.cpp with the model's own template."""

import json
import re

import gguf
import httpx
import xllamacpp

from graph_nerve.machine.threads import chosen_threads

SLOTS = 4
_CONTENT = r'{{- content.lstrip("\n") + "<|im_end|>\n" -}}'
# The template drops past calls. llama.cpp then parses none, and `create_agent` would score zero.
_WITH_CALLS = r"""{{- content.lstrip("\n") -}}
{%- for call in message.tool_calls or [] -%}
{{- ("" if loop.first else "\n") + '<tool_call>\n{"name": "' + call.function.name -}}
{{- '", "arguments": ' + (call.function.arguments | tojson) + "}\n</tool_call>" -}}
{%- endfor -%}{{- "<|im_end|>\n" -}}"""


class Peers:
    def __init__(self, weights, slots=SLOTS):
        template = gguf.GGUFReader(weights).fields["tokenizer.chat_template"].contents()
        assert _CONTENT in template, "the model's template has changed"
        params = xllamacpp.CommonParams()
        params.model.path = str(weights)
        params.chat_template = template.replace(_CONTENT, _WITH_CALLS)
        params.default_template_kwargs = {"enable_thinking": "false"}
        params.hostnames, params.port, params.verbosity = ["127.0.0.1"], 0, 1
        params.n_ctx, params.n_parallel, params.sampling.temp = 8192, slots, 0
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = chosen_threads() or 2
        self._server = xllamacpp.Server(params)
        self._http = httpx.Client(base_url=self._server.listening_address, timeout=1800)

    def complete(self, messages, tools, max_tokens):
        """Returns the reply as the model writes it, with no grammar."""
        offered = [{"type": "function", "function": tool} for tool in tools]
        request = {"messages": messages, "tools": offered}
        prompt = self._http.post("/apply-template", json=request).json()["prompt"]
        order = {"prompt": prompt, "n_predict": max_tokens}
        return self._http.post("/completion", json=order).json()["content"]

    def bare(self, question, tools, max_tokens):
        """A reply with a call that is not JSON counts as having none."""
        text = self.complete([{"role": "user", "content": question}], tools, max_tokens)
        try:
            written = map(json.loads, re.findall(r"(?s)<tool_call>(.*?)</tool_call>", text))
            return [{call["name"]: dict(call["arguments"])} for call in written], text
        except (ValueError, KeyError, TypeError):
            return [], text

    def create_agent(self, question, tools, max_tokens):
        from langchain.agents import create_agent
        from langchain_core.tools import StructuredTool
        from langchain_openai import ChatOpenAI
        from openai import APIStatusError

        model = ChatOpenAI(
            model="m",
            base_url=f"{self._server.listening_address}/v1",
            api_key="none",
            max_tokens=max_tokens,
            max_retries=0,
            timeout=1800,
        )
        adopted = [
            StructuredTool(
                name=t["name"], description=t["description"], args_schema=t["parameters"]
            )
            for t in tools
        ]
        agent = create_agent(model, adopted)
        try:
            state = agent.invoke({"messages": [("user", question)]}, interrupt_after=["model"])
        except APIStatusError as error:  # A reply that the server can't parse.
            return [], str(error)
        reply = state["messages"][-1]
        return [{call["name"]: call["args"]} for call in reply.tool_calls], reply.text
