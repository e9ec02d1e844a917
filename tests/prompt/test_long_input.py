"""An input that no request can hold, read by a model that knows only its request."""

import json
import re
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

import graph_nerve
from graph_nerve.core.parts import Source, read_in_parts
from graph_nerve.core.text import count_tokens
from tests.support import MARK, action, loopback, pdf, until

FILLER = "the weather stayed calm and the crew went about the usual work on deck\n"
FACT = re.compile(r"code \d+ is \w+")
TASK = "List every code."
CODES = {
    "type": "object",
    "properties": {
        "ship": {"type": "string"},
        "codes": {"type": "array", "items": {"type": "string"}, "minItems": 1},
    },
    "required": ["ship", "codes"],
}


def report(facts, lines_between=20):
    wanted = [f"code {number} is amber" for number in range(facts)]
    return wanted, "".join(f"{FILLER * lines_between}{fact}\n" for fact in wanted)


def parts_in(text):
    return "\n".join(re.findall(r"<part of=.*?>\n(.*?)\n</part>", text, re.DOTALL))


def list_codes(text):
    return "\n".join(FACT.findall(parts_in(text) or text)) or "NONE"


def type_codes(text):
    ship = re.search(r"(?:The ship is |\"ship\": \")(\w+)", parts_in(text) or text)
    codes = FACT.findall(parts_in(text)) if parts_in(text) else ["none"]
    return json.dumps({"ship": ship and ship[1], "codes": codes})


class Reader:
    """A model behind OpenAI's protocol. `answer` gets the text of a request, and nothing else."""

    def __init__(self):
        self.answer, self.texts, self.bodies, self.longest_reply = list_codes, [], [], 10**6

    def __call__(self, method, path, body):
        if method != "POST" or not path.endswith("/chat/completions"):
            return 404, {}, b"{}"
        self.bodies.append(json.loads(body))
        self.texts.append("\n".join(sent["content"] or "" for sent in self.bodies[-1]["messages"]))
        said, ending = self.answer(self.texts[-1]), "stop"
        delta = {"role": "assistant", "content": said}
        if isinstance(said, dict):
            [(name, args)] = said.items()
            function = {"name": name, "arguments": json.dumps(args)}
            call = {"index": 0, "id": "c", "type": "function", "function": function}
            delta = {"role": "assistant", "tool_calls": [call]}
        elif len(said) > self.longest_reply:
            delta["content"], ending = said[: self.longest_reply], "length"
        chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": ending}]}
        stream = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
        return 200, {"Content-Type": "text/event-stream"}, stream.encode()


@pytest.fixture
def model(space, monkeypatch):
    space.tasklet(using=[], prompt=TASK)
    with loopback(reader := Reader()) as address:
        monkeypatch.setenv("NERVE_GENERATOR", f"openai://m@{address}")
        yield reader


def run(space, text, window=2048, **options):
    return space.play(attach=[space.write("in.txt", text)], context_window=window, **options)


def test_no_fact_of_an_earlier_part_is_lost(space, model):
    """https://github.com/Pasta-Devs/Marinara-Engine/issues/2326"""
    facts, text = report(20, 100)
    played = run(space, text, 4096, max_iterations=1)
    assert played.run.result.splitlines() == facts
    assert sum(map(len, model.texts)) < 1.3 * len(text)
    assert max(map(count_tokens, model.texts)) <= 3072
    assert played.of("notice")[-1].text.endswith("(100%)")


def test_each_part_of_a_table_has_its_header(space, model):
    """https://github.com/xberg-io/xberg/issues/1100"""
    rows = "".join(f"| owner {number} | {number} |\n" for number in range(600))
    run(space, f"| Name | Shares |\n| --- | --- |\n{rows}")
    parts = list(filter(None, map(parts_in, model.texts)))
    assert len(parts) > 2 and all(part.startswith("| Name | Shares |\n| ---") for part in parts)


@pytest.mark.parametrize("separator", ",;\t")
def test_a_title_is_not_taken_for_the_header(space, model, separator):
    """https://github.com/linagora/openrag/pull/861"""
    rows = "".join(f"north,{number},open\n" for number in range(900))
    run(space, f"Sales by region\nregion,amount,state\n{rows}".replace(",", separator))
    later = list(filter(None, map(parts_in, model.texts)))[1:]
    assert later and all(part.startswith(f"region{separator}amount") for part in later)


def test_a_part_knows_what_earlier_parts_said(space, model):
    """https://github.com/google/langextract/issues/230"""

    def answer(text):
        captain = re.search(r"[Cc]aptain is (\w+)", text)
        if captain and re.search(r"[Rr]etired", text):
            return f"The captain is {captain[1]}, retired."
        return captain[0] if captain else "NONE"

    model.answer = answer
    played = run(space, f"The captain is Ines.\n{FILLER * 300}She retired.\n{FILLER * 100}")
    assert played.run.result == "The captain is Ines, retired."


def test_what_fits_takes_one_request(space, model):
    facts, text = report(2, 24)
    assert count_tokens(text) > 1536 * 0.75
    assert run(space, text).run.result.splitlines() == facts and len(model.texts) == 1


@pytest.mark.parametrize("longest_reply", [10**6, 900])
def test_a_plain_list_longer_than_the_window_is_whole(space, model, longest_reply):
    facts, text = report(600, 0)
    model.longest_reply = longest_reply
    assert run(space, text).run.result.splitlines() == facts


def test_notes_for_a_short_answer_are_shortened_and_not_appended(space, model):
    def answer(text):
        if "reply SHORT" in text:
            return "SHORT"
        if "much shorter" in text or not parts_in(text):
            return "All are amber."
        return list_codes(text)

    model.answer = answer
    assert run(space, report(600, 0)[1]).run.result == "All are amber."


def test_a_typed_list_is_whole_and_a_null_erases_nothing(space, model):
    facts, text = report(600, 0)
    space.tasklet(using=[], prompt=TASK, output=CODES)
    model.answer = type_codes
    played = run(space, f"The ship is Vega.\n{text}{facts[0]}")
    assert played.run.result == {"ship": "Vega", "codes": [*facts, facts[0]]}


def test_a_part_with_no_valid_answer_fails_the_run_until_it_has_one(space, model):
    facts, text = report(9)
    space.tasklet(using=[], prompt=TASK, output=CODES)
    model.answer = lambda text: "Hm." if facts[5] in text else type_codes(text)
    space.write("in.txt", f"The ship is Vega.\n{text}")
    words = "--attach", "in.txt", "--context-window", 2048, "--run-id", "r"
    printed = space.cli("run", "task.yml", *words)
    assert printed.code and "was wrong 3 times" in printed.err
    model.answer = type_codes
    assert graph_nerve.resume("r").result["codes"] == facts


def test_two_megabytes_on_stdin_go_with_the_authors_words(space, model):
    facts, text = report(50, 570)
    space.tasklet(using=[], prompt="Read this log:\n$STDIN\nList every code.")
    printed = space.cli("run", "task.yml", "--context-window", 128_000, stdin=text.encode())
    assert len(text) > 2_000_000 and printed.out.splitlines() == facts
    assert all("Read this log:\n[read in parts]\nList every code." in sent for sent in model.texts)


def test_more_than_the_limit_is_refused(space, model):
    printed = space.cli("run", "task.yml", "-P", "-", stdin=b"x" * 20_000_001)
    assert printed.code == 2 and "20 MB" in printed.err and not model.texts


def test_a_compiled_graph_reads_a_long_prompt_whose_ends_go_with_each_part(space, model):
    facts, text = report(12)
    graph = graph_nerve.compile("task.yml", context_window=2048)
    assert (
        graph.invoke({"prompt": f"Begin.\n{text}{FILLER * 9}{TASK}"})["result"].splitlines()
        == facts
    )
    assert all("Begin." in sent and TASK in sent for sent in model.texts)


def test_a_later_turn_is_read_and_its_list_stays_out_of_the_next(space, model):
    facts, text = report(600, 0)
    model.answer = lambda text: "Bye." if "Thanks." in text else list_codes(text)
    first = space.play(context_window=2048).run
    second = graph_nerve.resume(first, prompt="And here?", attach=space.write("in.txt", text))
    assert second.result.splitlines() == facts and TASK in model.texts[1]
    assert graph_nerve.resume(first, prompt="Thanks.").result == "Bye."


@pytest.mark.parametrize("call_format", ["native", "json", "xml"])
def test_an_agent_reads_first_and_acts_once(space, model, call_format):
    def answer(text):
        if parts_in(text):
            return list_codes(text)
        if (space.folder / "marks").exists():
            return {"task_complete": {"result": list_codes(text)}}
        return {"mark": {}}

    facts, text = report(12)
    space.tasklet(MARK, using=["task"], prompt=TASK)
    model.answer = answer
    played = run(space, text, call_format=call_format)
    assert played.run.result.splitlines() == facts and space.read("marks") == "x\n"
    assert not any(body.get("tools") for body in model.bodies[:-2])


def test_a_stage_reads_the_long_result_of_another(space, model):
    facts, text = report(12)
    space.write("in.txt", text)
    space.tasklet(file="list.yml", using=[], prompt=f"$LOG\n{TASK}")
    stages = {"read": {"tool": "cat in.txt", "store_to": "LOG"}, "list": {}}
    played = space.play(tasklet=space.write("flow.yml", {"tasks": stages}), context_window=2048)
    assert played.run.result.splitlines() == facts


def test_a_token_limit_stops_the_reading(space, model):
    played = run(space, report(40)[1], max_tokens=5000)
    assert played.run.status == "limit" and len(model.texts) < 6


def test_a_killed_run_sends_no_answered_part_again(space, model):
    facts, text = report(20)
    killed = threading.Event()

    def answer(text):
        if len(model.texts) == 4:
            killed.wait(60)
        return list_codes(text)

    model.answer = answer
    words = "--attach", space.write("in.txt", text), "--context-window", 2048, "--run-id", "r"
    with space.spawn("run", "task.yml", *words) as process:
        until(lambda: len(model.texts) == 4, 60)
        process.kill()
    killed.set()
    assert graph_nerve.resume("r").result.splitlines() == facts
    assert len(model.texts) - len(set(model.texts)) == 1  # The request that had no reply.
    assert space.cli("report", "r", "-o", "run.html").code == 0


def test_extract_finds_the_total_in_the_middle_of_a_hundred_pages(space, model):
    def answer(text):
        total = re.search(r"(?:Total due |\"total\": )([\d.]+)", parts_in(text) or text)
        empty = dict.fromkeys(["issuer", "number", "date", "currency"])
        return json.dumps(empty | {"total": total and float(total[1])})

    pages = [FILLER.strip() * 3] * 100
    pages[50] = "Total due 812.5"
    model.answer = answer
    played = run(space, pdf(*pages), tasklet="extract")
    assert played.run.result["total"] == 812.5
    assert all(parts_in(text).startswith("[page ") for text in model.texts[:-1])


@given(st.lists(st.text("ab ,|-\n.é語", max_size=900), max_size=3), st.integers(50, 300))
def test_the_parts_are_the_whole_text_and_each_fits(texts, room):
    def read(seen, part):
        assert sum(count_tokens(piece.header + piece.text) for piece in part.pieces) <= room
        return seen + "".join(piece.text for piece in part.pieces)

    assert read_in_parts(map(Source, texts), "", lambda seen: room, read) == "".join(texts)


@pytest.mark.parametrize("rules", [0, 40])
@pytest.mark.parametrize("lines", [4, 7, 16, 22, 25, 28])
def test_a_later_message_that_nearly_fits_keeps_its_middle(space, model, lines, rules):
    space.tasklet(using=[], prompt=TASK, system_prompt=f"You help.\n{FILLER * rules}")
    model.answer = lambda text: list_codes(text) if "Now:" in text else FILLER * 8
    first = space.play(context_window=2048).run
    prompt = f"Now:\n{FILLER * lines}code 7 is amber\n{FILLER * lines}"
    assert graph_nerve.resume(first, prompt=prompt).result == "code 7 is amber"


def test_a_sub_agent_reads_a_long_payload(space, model):
    facts, text = report(12)
    space.tasklet(file="child.yml", using=[], prompt=f"$STDIN\n{TASK}")
    space.tasklet(action("delegate", tasklet="child.yml", complete_task=True), using=["task"])
    model.answer = lambda sent: (
        list_codes(sent) if TASK in sent else {"delegate": {"payload": text}}
    )
    assert space.play(context_window=2048).run.result.splitlines() == facts
