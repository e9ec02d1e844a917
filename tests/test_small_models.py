"""The guards of the json call format."""

import pytest

from tests.support import DONE, ECHO, action, echo_greet_fail


@pytest.fixture
def play(space, server):
    def play(*replies, call_format="json", **options):
        server.script(*replies)
        return space.play(generator=server.generator("openai"), call_format=call_format, **options)

    echo_greet_fail(space)
    return play


class TestSmallModelGuards:
    def test_finishing_is_offered_once_an_action_has_succeeded(self, play, server):
        play({"fail": {}}, {"greet": {}}, ECHO, DONE)
        closing = [[name for name in r.offered if "task" in name] for r in server.requests[:4]]
        assert closing == [[], [], ["task_impossible"], ["task_complete", "task_impossible"]]

    def test_a_tasklet_with_no_actions_can_finish_at_once(self, space, play, server):
        space.tasklet(using=["task"])
        assert play(DONE).run.result == "done"
        assert "task_complete" in server.requests[0].offered

    @pytest.mark.parametrize("idempotent", [False, True])
    def test_a_repeat_is_not_run(self, space, play, server, idempotent):
        """Only a harmless action gets a second chance, with other values."""
        space.tasklet(action("echo", "echo", "x", idempotent=idempotent))
        repeats = [ECHO] * (1 + idempotent)
        assert play(ECHO, *repeats, DONE).outputs.count("hi") == 1
        offered = ["echo" in request.offered for request in server.requests[1:]]
        assert offered[: len(repeats) + 1] == [*[True] * len(repeats), False]

    def test_a_result_is_read_before_the_next_choice(self, play, server):
        play({"fail": {}}, ECHO, DONE)
        first_keys = [next(iter(r.schema["anyOf"][0]["properties"])) for r in server.requests[:3]]
        assert first_keys == ["action", "error_says", "result_says"]

    def test_polling_may_repeat(self, play):
        played = play(ECHO, ECHO, DONE, prompt="Poll until it is up.")
        assert played.outputs.count("hi") == 2

    def test_the_task_follows_each_result_and_the_answer_is_plain_text(self, play, server):
        assert play({"echo": "1.50"}, {"task_complete": '1.50 "a"'}).run.result == '1.50 "a"'
        assert "1.50\n\nTask: Do it.\nIf the task is done" in server.requests[1].last
        assert server.requests[2].format == "text"

    @pytest.mark.parametrize(("prompt", "offered"), [("Do it.", False), ("Remember it.", True)])
    def test_memory_is_offered_only_if_asked_for(self, space, play, server, prompt, offered):
        echo_greet_fail(space, using=["task", "memory"])
        play(ECHO, DONE, prompt=prompt)
        assert ("save_memory" in server.requests[1].offered) == offered


def test_a_model_with_native_calls_gets_one_request_a_step(server, shop):
    prompt = "Get the stock of nuts. If it is low, reorder them."
    played = shop(prompt, NUTS, NUTS, {"task_complete": "99, says Zed."}, call_format="native")
    assert (played.run.status, played.run.usage.steps, len(server.requests)) == ("complete", 3, 3)


NUTS, BOLTS, REORDER = {"get_stock": "nuts"}, {"get_stock": "bolts"}, {"reorder": "nuts"}
FINISH, GIVE_UP = '{"action": "task_complete"}', '{"action": "task_impossible"}'
HOW_MANY = "How many nuts are there?"
ACTIONS_OF_A_SHOP = {
    "get_stock": """sh -c 'case $0 in nuts) echo 40 left;; bolts) echo 7 left;; \
        *) echo "Did you mean nuts?" >&2; exit 1;; esac'""",
    "get_price": "sh -c 'echo 25 EUR'",
    "reorder": "sh -c 'echo ordered'",
}


@pytest.fixture
def shop(space, play):
    def shop(prompt, *replies, having=("get_stock", "reorder"), **options):
        space.tasklet(*(action(n, ACTIONS_OF_A_SHOP[n], "x") for n in having), using=["task"])
        return play(*replies, prompt=prompt, **options)

    return shop


class TestAnswersOfSmallModels:
    @pytest.fixture
    def ask(self, shop):
        return lambda *replies, prompt=HOW_MANY: shop(prompt, *replies, having=["get_stock"])

    def test_a_sound_answer_ends_a_question(self, ask, server):
        run = ask(NUTS, "There are 40.").run
        assert (run.status, run.result) == ("complete", "There are 40.")
        assert server.requests[1].last.startswith("get_stock(nuts) returned:\n40 left\n\nQuestion:")

    @pytest.mark.parametrize("unsound", ["Not found.", "55", "4", "Ask Zed.", "See ab.txt"])
    def test_any_other_sends_the_model_on(self, ask, server, unsound):
        assert ask(NUTS, unsound, BOLTS, "40 and 7.").run.result == "40 and 7."
        assert server.requests[2].offered == ["get_stock"]

    def test_an_answer_that_takes_nothing_from_the_results_is_none(self, ask):
        played = ask(NUTS, "Someone has them.", NUTS, GIVE_UP, prompt="Who has the nuts?")
        assert played.run.status == "impossible"

    def test_a_file_that_the_answer_points_to_is_read(self, space, play):
        space.tasklet(action("read", "sh -c 'test $0 = one.md && echo In two.md || echo 7'", "x"))
        replies = {"read": "one.md"}, "It is in two.md.", {"read": "two.md"}, "It is 7."
        assert play(*replies, prompt="What is it?").run.result == "It is 7."

    def test_reading_does_not_carry_out_an_order(self, shop, server):
        shop("Buy nuts.", NUTS, REORDER, DONE)
        assert ["task_complete" in r.offered for r in server.requests[:3]] == [False, False, True]
        shop("Buy nuts.", {"task_impossible": "No way."}, having=["get_stock"])
        assert server.requests[-2].offered == ["task_impossible"]

    def test_a_sum_is_no_invention(self, ask):
        assert ask(NUTS, "Not found.", BOLTS, "47 in all.").run.result == "47 in all."

    @pytest.mark.parametrize(
        ("answers", "status"),
        [([GIVE_UP], "impossible"), ([FINISH, "56"], "impossible"), ([FINISH, "40"], "complete")],
    )
    def test_with_nothing_left_to_read_an_unsound_answer_is_no_success(self, ask, answers, status):
        assert ask(NUTS, "55", NUTS, *answers).run.status == status

    @pytest.mark.parametrize("choice", [FINISH, GIVE_UP, NUTS])
    def test_the_answer_in_hand_decides(self, ask, choice):
        assert ask(NUTS, choice, "40", prompt="Count the nuts and report.").run.status == "complete"

    def test_an_action_that_the_task_names_is_not_skipped(self, shop, server):
        replies = NUTS, {"get_price": "nuts"}, "25 EUR"
        played = shop("What price have nuts?", *replies, having=["get_stock", "get_price"])
        assert (played.run.result, server.requests[1].offered) == ("25 EUR", ["get_price"])

    def test_after_a_repeat_only_new_values_can_be_written(self, ask, server):
        wrong = {"get_stock": "nutz"}
        assert ask(wrong, wrong, NUTS, "40").run.status == "complete"
        arguments = server.requests[2].schema["anyOf"][0]["properties"]["arguments"]
        assert arguments["properties"] == {"payload": {"enum": ["nuts"]}}

    def test_no_value_is_guessed_for_an_action_that_also_acts(self, space, play, server):
        space.tasklet(action("find_and_delete", ACTIONS_OF_A_SHOP["get_stock"], "x"))
        wrong = {"find_and_delete": "nutz"}
        play(wrong, wrong, {"find_and_delete": "nuts"}, DONE)
        assert len(server.requests) > 2 and "enum" not in str(server.requests[2].schema)

    def test_a_value_wrapped_in_json_is_unwrapped(self, ask):
        assert ask({"get_stock": '{"item": "nuts"}'}, "40").outputs[0].strip() == "40 left"


class TestConditionsOfSmallModels:
    @pytest.mark.parametrize(
        ("prompt", "met"),
        [
            ("Reorder nuts if there are fewer than 50.", True),
            ("Count the nuts. If there are at most 39, reorder them.", False),
            ("Count the nuts, and reorder them unless there are more than 10.", False),
        ],
    )
    def test_numbers_are_compared_without_the_model(self, shop, server, prompt, met):
        shop(prompt, NUTS, *[REORDER] * met, DONE)
        before, after = (request.offered for request in server.requests[:2])
        assert "reorder" not in before
        assert ("reorder" in after, "task_complete" in after) == (met, not met)

    @pytest.mark.parametrize("met", [True, False])
    def test_any_other_is_a_question_of_its_own(self, shop, server, met):
        shop("If nuts are scarce, reorder.", NUTS, *(["Yes", REORDER] if met else ["No"]), DONE)
        assert server.requests[1].last.endswith("40 left\nIs it true that nuts are scarce?")
        assert ("reorder" in server.requests[2].offered) == met

    @pytest.mark.parametrize(
        "prompt",
        ["Reorder nuts if you can.", "Reorder nuts. If it fails, say so.", "See if reorder works."],
    )
    def test_an_if_that_governs_no_action_holds_nothing_back(self, shop, server, prompt):
        shop(prompt, REORDER, DONE)
        assert "reorder" in server.requests[0].offered


def allowed(request):
    """The values that the request's one action may take."""
    [branch] = request.schema["anyOf"]
    return branch["properties"]["arguments"]["properties"]["payload"]["enum"]


class TestLeads:
    def test_a_made_up_value_gives_way_to_the_one_that_a_result_names(self, space, play, server):
        def get_parcel(code: str):
            return "In transit. Driver: D-77."

        def get_phone(driver: str):
            return {"D-77": "555-0193"}[driver]

        space.tasklet(using=["task"])
        replies = {"get_parcel": "P1"}, {"get_phone": "Zed"}, {"get_phone": "D-77"}, "555-0193"
        played = play(
            *replies, prompt="What phone can I ring for P1?", tools=[get_parcel, get_phone]
        )
        assert played.run.result == "555-0193" and not any(played.errors)
        [branch] = server.requests[2].schema["anyOf"]
        assert branch["properties"]["arguments"]["properties"] == {"driver": {"enum": ["D-77"]}}

    def test_an_errors_example_is_given_the_tasks_number(self, space, play, server):
        script = "sh -c 'test $0 = AB-0517 && echo 12 || { echo like AB-0042 >&2; exit 1; }'"
        space.tasklet(action("get_total", script, "x"), using=["task"])
        wrong = {"get_total": "517"}
        play(wrong, wrong, {"get_total": "AB-0517"}, "12", prompt="What is the total of 517?")
        assert "AB-0517" in allowed(server.requests[2])
        assert "AB-0042" not in allowed(server.requests[2])

    @pytest.mark.parametrize(
        ("prompt", "second"), [("See a.log", "a.log"), ("See a.log in logs", "/logs/a.log")]
    )
    def test_a_made_up_folder_is_dropped_after_a_failure(self, space, play, prompt, second):
        space.tasklet(action("read", "sh -c 'echo $0; case $0 in /var*) exit 1; esac'", "x"))
        played = play(
            {"read": "/var/a.log"}, {"read": "/logs/a.log"}, prompt=prompt, max_iterations=2
        )
        assert played.outputs[1].strip() == second


@pytest.mark.parametrize(
    ("prompt", "may_give_up"), [("Reorder nuts.", False), ("Reorder nuts and tell Bo.", True)]
)
def test_a_deed_that_is_done_is_not_given_up(shop, server, prompt, may_give_up):
    shop(prompt, REORDER, DONE)
    assert ("task_impossible" in server.requests[1].offered) == may_give_up


def test_a_recited_task_is_replaced_by_what_happened(shop):
    run = shop("Reorder nuts.", REORDER, {"task_complete": "Reorder nuts. Done."}).run
    assert run.result == "reorder(nuts) returned:\nordered"


SIZES = "web (pid 90): 900 MB\ndb (pid 7): 1.2 GB\ncron (pid 800): 2 MB"
SALES = "region,orders,revenue\nNorth,120,8400\nSouth,95,15200\nWest,210,9900"


@pytest.mark.parametrize(
    ("table", "question", "kept"),
    [
        (SIZES, "Which process uses the most RAM?", [1]),
        (SIZES, "Which process is the smallest?", [2]),
        (f"{SIZES}\nprocess_api (pid 1): 9 MB", "Which process is using the most RAM?", [1]),
        (SALES, "Which region had the highest revenue?", [0, 2]),
        (SALES, "Which region had the fewest orders?", [0, 2]),
        ("a: 5\nb: 5\nc: 1", "Which is the largest?", [0, 1]),
        (SIZES, "Which is the second largest?", [0, 1, 2]),
        (SALES, "Which region is the biggest?", [0, 1, 2, 3]),
        ("a: 5 GB free\nb: 9 GB free", "Which disk is the fullest?", [0, 1]),
        ("a: -$500\nb: -$20", "Which has the highest profit?", [1]),
        ("a: \u221212 °C\nb: 5 °C", "Which is the coldest?", [0]),
        ("Ann: 2 h\nBob: 40 min", "Who worked the longest?", [0]),
        ("Ann (101): 2 h\nBob (102): 40 min", "Who worked the longest?", [0, 1]),
        (f"{SALES}\nTotal,425,33500", "Which region had the highest revenue?", [0, 1, 2, 3, 4]),
        ("4M\t./a\n9M\t./b\n13M\t.", "Which folder is the largest?", [0, 1, 2]),
        ("a: $2.1B\nb: $900M", "Which company is the largest?", [0, 1]),
        ("a: $3\nb: $9", "Which is the most affordable?", [0, 1]),
        ("a: 91% used\nb: 12% used", "Which disk has the most space?", [0, 1]),
        ("name;price\na;1 299\nb;450", "Which is the cheapest?", [0, 1, 2]),
        ("name;price\na;3,10\nb;1.200,00", "Which is the cheapest?", [0, 1, 2]),
        ("red hat: $30\nblue hat: $12", "What is the cheapest red hat?", [0, 1]),
        ("NYC: $250\nLA: $120", "What is the cheapest flight to NYC?", [0, 1]),
    ],
)
def test_only_the_winning_rows_are_shown_unless_in_doubt(
    space, play, server, table, question, kept
):
    def get_table():
        return table

    space.tasklet(using=["task"])
    play({"get_table": {}}, table, prompt=question, tools=[get_table])
    assert [n for n, row in enumerate(table.splitlines()) if row in server.requests[1].last] == kept


def test_a_reply_that_says_nothing_is_no_answer(shop):
    replies = NUTS, "Not found.", NUTS, FINISH, "I need no more actions."
    assert shop(HOW_MANY, *replies, having=["get_stock"]).run.status == "impossible"


class TestChains:
    @pytest.fixture
    def ask(self, space, play):
        def order(order_id: str):
            """Returns an order."""
            return {"A1": "Shipped with Relay."}[order_id]

        def carrier(name: str):
            """Which carrier serves a name."""
            return "Relay"

        def get_phone(carrier: str):
            return {"Relay": "555"}[carrier]

        space.tasklet(using=["task"])
        tools = [order, carrier, get_phone]
        return lambda prompt, *replies: play(*replies, prompt=prompt, tools=tools, max_iterations=2)

    def test_a_value_goes_to_the_action_that_the_task_labels_it_for(self, ask, server):
        replies = {"get_phone": "A1"}, {"order": "A1"}, {"get_phone": "Relay"}
        played = ask("What phone has order A1?", *replies)
        assert (server.requests[1].offered, played.errors) == (["order"], [None, None])

    def test_a_failed_action_is_fed_by_the_one_named_after_its_argument(self, ask, server):
        wrong = {"get_phone": {"carrier": "Bo"}}
        ask("What phone has Bo?", wrong, wrong, {"carrier": "Bo"})
        assert server.requests[2].offered == ["carrier"]


@pytest.mark.parametrize(("other", "waits"), [("stock_level", True), ("cancel", False)])
def test_a_condition_waits_only_for_an_action_that_the_task_names(
    space, play, server, other, waits
):
    space.tasklet(action(other, "echo 9"), action("reorder", "echo ok"), using=["task"])
    play({other: {}}, prompt="Reorder if the stock is under 5.", max_iterations=1)
    assert ("reorder" not in server.requests[0].offered) == waits


@pytest.mark.parametrize(("first", "status"), [("55", "complete"), ("Not found.", "impossible")])
def test_a_note_stands_in_only_for_an_answer_that_a_belief_spoilt(shop, first, status):
    noted = '{"result_says": "40 are left.", "action": "task_complete"}'
    run = shop(HOW_MANY, NUTS, first, NUTS, noted, "55", having=["get_stock"]).run
    assert (run.status, run.result == "40 are left.") == (status, status == "complete")


@pytest.mark.parametrize(("joint", "whose"), [("of the", "Bo"), ("and the", "Ann")])
def test_a_nested_question_is_about_the_last_result(space, play, joint, whose):
    space.tasklet(action("get_boss", "sh -c 'echo Bo'", "x"), action("get_phone", "echo", "x"))
    replies = {"get_boss": "Ann"}, {"get_phone": "Ann"}, {"get_phone": "Bo"}
    played = play(*replies, prompt=f"What is the phone {joint} boss of Ann?", max_iterations=2)
    assert played.outputs[1].strip() == whose


def test_an_amount_is_not_taken_for_the_next_id(space, play):
    space.tasklet(action("get_total", "sh -c 'echo 25'", "x"), action("get_shipping", "echo", "x"))
    replies = {"get_total": "17"}, {"get_shipping": "17"}
    played = play(*replies, prompt="What is the shipping in the total of 17?", max_iterations=2)
    assert played.outputs[1].strip() == "17"


def test_two_actions_that_feed_each_other_do_not_pass_a_step_back_and_forth(space, play):
    def get_user(email: str):
        return "Bo"

    def get_email(user: str):
        return "bo@example.com"

    space.tasklet(using=["task"])
    replies = {"get_user": "zed@example.com"}, {"get_email": "zed"}, {"get_user": "zed@example.com"}
    played = play(*replies, prompt="Who am I?", tools=[get_user, get_email], max_iterations=1)
    assert played.outputs == ["Bo"]


class TestEffectsAreNotImposed:
    @pytest.mark.parametrize(
        ("prompt", "result", "restarting"),
        [
            ("If the load is above 5, restart it.", "9", "forced"),
            ("If the load is above 5, do not restart the server.", "9", "withheld"),
            ("If the load is above 5, do not restart the server.", "2", "allowed"),
            ("Don't restart the server unless the load is above 20.", "9", "withheld"),
            ("Get the load. If it is above 5, say so.", "9", "allowed"),
            ("If the load is above 5, name the server.", "9", "allowed"),
            ("Restart if the load is over 2 GB.", "900 MB", "withheld"),
            ("Restart if the load is over 500 MB.", "1.2 GB", "forced"),
            ("Restart if the load is over 2 hours.", "45 minutes", "withheld"),
            ("Restart if the load is over 50.", "45 minutes", "withheld"),
            ("Restart if the load is above 5.", '{"load":9,"at":"07:30"}', "forced"),
            ("Restart if the load is below 0.", "-$50", "forced"),
        ],
    )
    def test_by_a_condition(self, space, play, server, prompt, result, restarting):
        def get_load():
            return result

        def restart_server():
            return "ok"

        space.tasklet(using=["task"])
        replies = {"get_load": {}}, {"restart_server": {}}
        play(*replies, prompt=prompt, tools=[get_load, restart_server], max_iterations=2)
        offered = server.requests[1].offered
        how = "allowed" if "task_complete" in offered else "forced"
        assert (how if "restart_server" in offered else "withheld") == restarting

    def test_by_a_condition_whose_deed_was_cut_from_the_history(self, shop, server):
        prompt = "If there are over 5 nuts, reorder them, then count the bolts."
        shop(prompt, NUTS, REORDER, BOLTS, DONE, window=1)
        assert "task_complete" in server.requests[3].offered

    def test_by_refusing_a_repeat(self, space, play, server):
        space.tasklet(action("restart", "false"), action("wipe", "true"), using=["task"])
        play({"restart": {}}, {"restart": {}}, {"task_impossible": "It fails."})
        assert server.requests[2].offered == ["wipe", "task_impossible"]

    @pytest.mark.parametrize(
        "prompt", ["Reorder by timesheet.", "Reorder against list 7.", "Never reorder twice."]
    )
    def test_by_a_word_that_only_looks_like_polling(self, shop, prompt):
        assert len(shop(prompt, REORDER, REORDER, DONE).outputs[:-1]) == 1

    def test_by_dropping_a_folder(self, space, play):
        space.tasklet(action("wipe", "sh -c 'echo $0; case $0 in /var*) exit 1; esac'", "x"))
        played = play({"wipe": "/var/a.log"}, {"wipe": "/old/a.log"}, DONE, prompt="Wipe a.log")
        assert played.outputs[1].strip() == "/old/a.log"

    def test_by_taking_one_for_reading(self, space, play):
        def grant_admin(user: str):
            """Gives the user admin rights."""
            return "granted"

        space.tasklet(using=["task"])
        played = play({"grant_admin": "Eve"}, DONE, prompt="Grant Eve it.", tools=[grant_admin])
        assert played.outputs[0] == "granted"
