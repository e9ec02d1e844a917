"use strict";
let requests; // Parsed when the first is opened.

function rebuild(number) {
  requests ??= JSON.parse(document.getElementById("requests").textContent);
  const chain = [];
  for (let at = number; at !== null; at = requests[at].base) chain.push(requests[at]);
  const request = { about: chain[0].about, system: "", tools: "", schema: "", messages: [] };
  for (const { system, tools, schema, kept, added } of chain.reverse()) {
    request.system = system ?? request.system;
    request.tools = tools ?? request.tools;
    request.schema = schema ?? request.schema;
    request.messages.splice(kept, Infinity, ...added);
  }
  return request;
}

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children); // A string becomes text, never markup.
  return made;
}

function part(role, text, open) {
  const parts = [element("summary", "", role), element("div", "code", text)];
  return Object.assign(element("details", "message", ...parts), { open });
}

function show({ target }) {
  if (!target.dataset.request || !target.open || target.children.length > 1) return;
  const { about, system, tools, schema, messages } = rebuild(Number(target.dataset.request));
  const box = element("div", "request", element("div", "quiet", about));
  if (system.length) box.append(part("system", system, true));
  if (tools.length) box.append(part("tools", tools, false));
  if (schema.length) box.append(part("reply schema", schema, false));
  for (const [role, text] of messages) box.append(part(role, text, true));
  target.append(box);
}

document.addEventListener("toggle", show, true); // Captured, as toggle doesn't bubble.
document.addEventListener("refreshed", () => (requests = undefined)); // On the live page.
