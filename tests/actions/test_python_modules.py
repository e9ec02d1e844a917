"""Python actions from packages and installed modules, and a group of a file's functions."""

import pytest

from tests.support import DONE, action, loopback

SHOP = '''
from functools import cache
from os.path import join
from langchain_core.tools import tool
from .rates import RATE, look_up

class Basket: ...

def vat(net: int) -> int:
    """Adds the tax."""
    return net + RATE

@tool
def greet(name: str) -> str:
    """Greets."""
    return "Hi " + name

@cache
def stock() -> int:
    return 7

def refund() -> str:
    return "refunded"

def _helper(): ...
'''


def write_shop(space, folder="lib"):
    space.write(f"{folder}/shop.py", SHOP)
    space.write(f"{folder}/rates.py", "RATE = 20\ndef look_up(code: str): return code * 2")


def offered(played):
    names = {tool["function"]["name"] for tool in played.requests[0].tools}
    return names - {"task_complete", "task_impossible", "read_output"}


@pytest.mark.parametrize(
    ("folder", "target"),
    [("lib", "lib/shop.py"), ("lib", "lib.shop"), ("email", "email/shop.py"), (".", "shop.py")],
)
def test_a_relative_import_works_whatever_the_folder_is_called(space, folder, target):
    write_shop(space, folder)
    space.tasklet(action("vat", python=f"{target}:vat"))
    assert space.play({"vat": 100}, DONE).outputs[0] == "120"


def test_a_package_is_imported_once_by_its_relative_and_absolute_names(space):
    space.write("src/store/__init__.py", "from .sub import till")
    space.write("src/store/state.py", "LOADS = []")
    space.write("src/store/sub/__init__.py", "")
    till = "from ..state import LOADS\nimport store.state\nLOADS.append(1)\n"
    space.write("src/store/sub/till.py", till + "def loads(): return store.state.LOADS")
    wrap = action("quote", python="shlex:quote")
    space.tasklet(action("loads", python="src/store/sub/till.py:loads"), wrap)
    assert space.play({"loads": {}}, {"quote": "a b"}, DONE).outputs[:2] == ["[1]", "'a b'"]


def test_a_group_offers_the_public_functions_and_an_action_takes_the_place_of_its_own(space):
    write_shop(space)
    own = [action("pay_back", python="lib.shop:refund", confirm=True)]
    own.append(action("net", payload="1", then="vat"))
    space.tasklet(using=["task"], tool_box=[{"python": "lib/shop.py", "tools": own}])
    assert space.cli("check", "task.yml").code == 0
    played = space.play({"net": "1"}, {"greet": "Al"}, {"pay_back": {}}, DONE, ask=lambda _: False)
    assert offered(played) == {"vat", "greet", "stock", "pay_back", "net"}
    assert played.outputs[1:3] == ["21", "Hi Al"] and played.errors[3] == "denied"


def test_all_decides_what_a_package_offers(space):
    write_shop(space)
    space.write("lib/__init__.py", "from .shop import *\n__all__ = ['look_up', 'RATE', 'Basket']")
    space.tasklet(using=["task"], tool_box=[{"python": "lib"}])
    played = space.play({"look_up": "ab"}, DONE)
    assert offered(played) == {"look_up"} and played.outputs[0] == "abab"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("gone.py", "can't read gone.py"),
        ("empty.py:f", "for one function, put an action under 'tools'"),
        ("empty.py", "empty.py has no public function"),
        ("not_installed.tools", "No module named 'not_installed'"),
    ],
)
def test_a_group_that_gives_no_function_is_refused(space, source, message):
    space.write("empty.py", "from os import getcwd")
    space.tasklet(tool_box=[{"python": source}])
    printed = space.cli("task.yml", "-G", space.script(DONE))
    assert printed.code == 2 and message in printed.err


@pytest.mark.live
def test_a_package_loads_in_a_sandbox_that_keeps_an_api_call_from_the_network(space):
    write_shop(space)
    own = [action("ask", http={"url": "http://$SERVER"})]
    space.tasklet(sandbox=True, tool_box=[{"python": "lib.shop", "tools": own}])
    with loopback(lambda method, path, body: (200, {}, b"reached")) as server:
        played = space.play({"vat": 1}, {"ask": {}}, DONE, variables={"SERVER": server})
    assert played.outputs[:2] == ["21", "The sandbox allows no network."]
