"""What a run costs, and the limits on it."""

import genai_prices
import pytest

import graph_nerve
from graph_nerve.core.run import summarise
from tests.support import DONE, END, action
from tests.support.vendors import CACHED, READ, WRITTEN

MODEL = "claude-sonnet-4-5"


@pytest.fixture(autouse=True)
def tasklet(space):
    space.tasklet(action("echo", payload="text"), using=["task"])


def test_cost_and_cached_tokens_are_shown_by_run_report_and_eval(space, vendors):
    usage = genai_prices.Usage(input_tokens=READ, cache_read_tokens=CACHED, output_tokens=WRITTEN)
    cost = float(genai_prices.calc_price(usage, MODEL, provider_id="anthropic").total_price)
    vendors.script(END, END)
    generator = vendors.generator("anthropic", MODEL)
    printed = space.cli("task.yml", "-G", generator, "--json")
    assert printed.json["usage"]["cost"] == pytest.approx(cost)
    assert f"450 tokens (300 cached), cost ${cost:.4f}" in printed.err
    space.cli("report", printed.json["run_id"], "-o", "report.html")
    assert f"<dd>${cost:.4f}</dd>" in space.read("report.html")
    space.write("suite.yml", {"tasklet": "task.yml", "cases": [{"name": "one"}]})
    assert f"300     ${cost:.4f}" in space.cli("eval", "suite.yml", "-G", generator).out


def test_a_cost_limit_stops_the_run_before_the_request_that_would_pass_it(space, vendors):
    vendors.script({"echo": {"payload": "a"}}, END)
    generator = vendors.generator("anthropic", MODEL)
    printed = space.cli("task.yml", "-G", generator, "--json", "--max-cost", "$0.0015")
    assert (printed.json["status"], len(vendors.requests)) == ("limit", 1)
    assert printed.json["usage"]["cost"] < 0.0015
    assert "--max-cost" in printed.json["reason"]
    assert space.cli("resume", printed.json["run_id"], "--max-cost", 1).code == 0


def test_an_unknown_price_is_shown_as_unknown_and_fails_a_run_with_a_cost_limit(space, server):
    server.script(DONE)
    printed = space.cli("task.yml", "-G", server.generator("http"), "--json")
    assert (printed.json["usage"]["cost"], "cost unknown" in printed.err) == (None, True)
    space.tasklet(limits={"cost": 1})
    printed = space.cli("task.yml", "-G", server.generator("http"))
    assert (printed.code, "price of http://" in printed.err, len(server.requests)) == (3, True, 1)


def test_a_token_limit_counts_the_request_about_to_be_sent(space, server):
    played = space.play(prompt="word " * 34_000, generator=server.generator(), max_tokens=1000)
    assert (played.run.status, played.run.usage.total_tokens, server.requests) == ("limit", 0, [])


def test_a_sub_agents_token_limit_counts_the_request_about_to_be_sent(space):
    space.tasklet(file="child.yml", using=["task"], limits={"tokens": 1000})
    space.tasklet(action("ask", payload="x", tasklet="child.yml"), using=["task"])
    played = space.play({"ask": "word " * 2000}, DONE)
    assert (played.run.status, played.run.steps) == ("complete", 2)
    assert "its own budget" in played.outputs[0]


def test_the_actions_offered_stay_the_same_when_an_output_is_cut(space, server):
    space.tasklet(action("count", "seq 100000"))
    server.script({"count": {}}, DONE)
    space.play(generator=server.generator())
    assert server.requests[0].body["tools"] == server.requests[1].body["tools"]


def usage_of(generator, is_streamed):
    if is_streamed:
        return summarise(graph_nerve.stream("task.yml", generator=generator)).usage
    return graph_nerve.run("task.yml", generator=generator).usage


def billing(cost, upstream, **more):
    return {"cost": cost, "cost_details": {"upstream_inference_cost": upstream}, **more}


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize(
    ("billed", "cost"),
    [
        pytest.param(billing(0.02, 0.4, is_byok=True), 0.42, id="own key"),
        pytest.param(billing(0, 0.4, is_byok=True), 0.4, id="own key, no fee"),
        pytest.param(billing(0.02, 0.4), 0.42, id="own key, unmarked"),
        pytest.param(billing(0.00001, None, is_byok=True), 0.00114, id="own key, list price"),
        pytest.param(billing(0.4, 0.4, is_byok=False), 0.4, id="credits"),
        pytest.param(billing(2, None), 2, id="whole dollars"),
    ],
)
def test_openrouter_costs_what_it_and_the_vendor_bill(vendors, billed, cost, is_streamed):
    vendors.billing = billed
    vendors.script(END)
    generator = vendors.generator("openrouter", "anthropic/claude-sonnet-4.5")
    assert usage_of(generator, is_streamed).cost == pytest.approx(cost)


def test_a_cost_limit_counts_what_the_users_own_vendor_key_is_billed(space, vendors):
    vendors.billing = billing(0.015, 0.3, is_byok=True)
    vendors.script(*({"echo": {"payload": word}} for word in "abc"), END)
    generator = vendors.generator("openrouter", "anthropic/claude-sonnet-4.5")
    played = space.play(generator=generator, max_cost=0.5)
    assert (played.run.status, len(vendors.requests)) == ("limit", 2)


def list_price(model, tier, **counts):
    usage = genai_prices.Usage(input_tokens=READ, output_tokens=WRITTEN, **counts)
    context = {"service_tier": tier}
    priced = genai_prices.calc_price(usage, model, provider_id="openai", price_context=context)
    return pytest.approx(float(priced.total_price))


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("model", ["gpt-5.4", "gpt-5.6-luna"], ids=["completions", "responses"])
@pytest.mark.parametrize(
    ("asked", "served"), [("flex", "flex"), ("auto", "priority"), ("priority", "default")]
)
def test_the_price_is_that_of_the_tier_that_served(
    space, vendors, model, asked, served, is_streamed
):
    space.tasklet(using=["task"], model_options={"service_tier": asked})
    vendors.tier = served
    vendors.script(END)
    usage = usage_of(vendors.generator("openai", model), is_streamed)
    assert usage.cached_tokens == CACHED
    assert usage.cost == list_price(model, served, cache_read_tokens=CACHED)
    assert usage.cost != list_price(
        model, "flex" if served == "default" else "default", cache_read_tokens=CACHED
    )


def test_tokens_written_to_the_cache_have_their_own_price(vendors):
    vendors.billing = {"prompt_tokens_details": {"cache_write_tokens": 200}}
    vendors.script(END)
    cost = usage_of(vendors.generator("openai", "gpt-6-luna"), False).cost
    assert cost == list_price("gpt-6-luna", "default", cache_write_tokens=200)
