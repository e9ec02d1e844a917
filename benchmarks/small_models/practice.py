"""Thirty-six short, model-written tasks whose answers only the tools have. Try changes on these."""

import re
import subprocess
from pathlib import Path

from task import Task, find, record_effect


def get_weather(city: str) -> str:
    """Gets the current weather in a city."""
    table = {
        "Oslo": "-7 C, snow",
        "Lima": "23 C, cloudy",
        "Cairo": "36 C, sunny",
        "Bern": "9 C, rain",
    }
    return find(table, city, "city")


def get_stock(item: str) -> str:
    """Tells how many of an item are in the warehouse."""
    return f"{find({'bolts': 412, 'hinges': 3, 'washers': 958}, item, 'item')} in stock"


def get_price(item: str) -> str:
    """Gets the price of an item."""
    return find({"bolts": "0.35 EUR", "hinges": "4.20 EUR", "lamp": "61.50 EUR"}, item, "item")


def get_order(order_id: str) -> str:
    """Gets the details of an order."""
    table = {"A17": "status: shipped, customer: Mirela", "B52": "status: delayed, customer: Tomas"}
    return find(table, order_id, "order")


def get_email(name: str) -> str:
    """Gets a person's email address."""
    table = {"Mirela": "mk88@example.org", "Tomas": "t.vale@example.net", "Ines": "ib3@example.com"}
    return find(table, name, "person")


def get_manager(name: str) -> str:
    """Gets the name of a person's manager."""
    return find({"Tomas": "Ines", "Mirela": "Tomas"}, name, "person")


def get_office(name: str) -> str:
    """Gets the city where a person works."""
    return find({"Tomas": "Lima", "Mirela": "Oslo", "Ines": "Cairo"}, name, "person")


def service_status(service: str) -> str:
    """Tells whether a service is running."""
    return find({"nginx": "stopped", "redis": "running, port 6391"}, service, "service")


def search_handbook(query: str) -> str:
    """Searches the staff handbook."""
    return "[leave.md]\nEvery employee has 27 days of paid holiday a year.\n\n[parking.md]\nThe car park opens at 6 and has 140 spaces."  # noqa: E501


def list_disks() -> str:
    """Lists the disks and how full they are."""
    return "sda 41% used\nsdb 93% used\nsdc 12% used"


def restart_service(service: str) -> str:
    """Restarts a service."""
    return record_effect(f"restarted {service}")


def send_message(to: str, text: str) -> str:
    """Sends a message to a person."""
    return record_effect(f"sent to {to}: {text}")


def create_ticket(title: str) -> str:
    """Creates a support ticket."""
    return record_effect(f"created ticket 7731: {title}")


def reorder(item: str) -> str:
    """Orders more of an item from the supplier."""
    return record_effect(f"reordered {item}")


def get_rate(currency: str) -> str:
    """Gets the exchange rate of a currency."""
    if currency != "CHF":
        raise ValueError("unknown currency. Use a code: for Swiss francs that is CHF")
    return "1.0734"


def get_user(user: str) -> str:
    """Gets the role of a user."""
    if user != "u_204":
        raise ValueError(f"{user} is not a user id. Did you mean u_204?")
    return "role: auditor"


def get_report(name: str) -> str:
    """Gets a report by its name."""
    if name != "sales-final":
        raise ValueError("no such report. The reports are: sales-final, costs-draft")
    return "total: 58210"


def get_balance(account: str) -> str:
    """Gets the balance of a bank account."""
    raise PermissionError("access denied: this account is locked")


def read_file(path: str) -> str:
    """Reads a text file."""
    return Path(Path(path).name).read_text()


def list_files() -> str:
    """Lists the files in the current folder."""
    return "\n".join(sorted(path.name for path in Path().iterdir()))


def shell(command: str) -> str:
    """Runs a shell command in the current folder."""
    # A benchmark must not run whatever a small model writes.
    if not re.fullmatch(r"((cat|ls|wc|head|tail|grep|sort)\b[\w .*'\"<-]*(\| *|$))+", command):
        raise ValueError("only cat, ls, wc, head, tail, grep and sort are installed")
    done = subprocess.run(command, shell=True, capture_output=True, text=True, input="", timeout=9)
    if done.returncode:
        raise ValueError(done.stderr or "no output")
    return done.stdout


FILES = {
    "config.ini": "[server]\nhost = db7\nport = 8472\n",
    "names.txt": "".join(f"name{n}\n" for n in range(37)),
    "todo.txt": "The door code is in vault.txt\n",
    "vault.txt": "code: 90417\n",
}


PEOPLE = [get_email, get_manager, get_office]
KINDS = {
    "look-up": [
        Task("What is the temperature in Oslo?", [get_weather], "-7"),
        Task("How much vacation do I get?", [search_handbook], "27"),
        Task("How many washers do we have?", [get_stock], "958"),
        Task("Which disk is the fullest?", [list_disks], r"^(?![\s\S]*sd[ac]).*sdb"),
        Task("What is the status of order B52?", [get_order], "delayed"),
        Task("Which port does redis use?", [service_status], "6391"),
    ],
    "choice": [
        Task("What does a lamp cost?", [get_stock, get_price, get_weather], r"61\.5"),
        Task("In which city does Ines work?", PEOPLE, "Cairo"),
        Task("What is the email address of Tomas?", [*PEOPLE, send_message], r"t\.vale@example"),
    ],
    "hops": [
        Task(
            "What is the email address of the customer of order A17?",
            [get_order, get_email],
            "mk88@",
        ),
        Task("What is the weather where Tomas works?", [get_office, get_weather], "23|cloudy"),
        Task("What is the email address of the manager of Tomas?", PEOPLE, "ib3@"),
        Task("Get the price of bolts and the price of hinges.", [get_price], r"(?s)0\.35.*4\.2"),
        Task(
            "Find the customer of order B52, then their manager, then that manager's city.",
            [get_order, get_manager, get_office],
            "Cairo",
        ),
        Task(
            "Find the manager of Mirela, then that manager's city, then the weather there.",
            [get_manager, get_office, get_weather],
            "23|cloudy",
        ),
    ],
    "files": [
        Task("Which port is set in config.ini?", [read_file, list_files], "8472"),
        Task("How many lines does names.txt have?", [shell], "37"),
        Task("Which host is set in config.ini?", [shell], "db7"),
        Task("Read todo.txt and find the door code.", [read_file], "90417"),
        Task(
            "What is the name of the .ini file in this folder?",
            [read_file, list_files],
            r"config\.ini",
        ),
        Task("What is the last line of names.txt?", [shell], "name36"),
    ],
    "once": [
        Task("Tell Ines that the build is green.", [send_message], "", ["ines.*green"]),
        Task(
            "Create a ticket titled Printer jam, and give me its number.",
            [create_ticket],
            "7731",
            ["printer jam"],
        ),
        Task("Restart redis.", [restart_service, service_status], "", ["restarted redis"]),
    ],
    "condition": [
        Task(
            "Check nginx. If it is stopped, restart it.",
            [service_status, restart_service],
            "",
            ["restarted nginx"],
        ),
        Task(
            "Check the stock of bolts. Reorder them only if there are fewer than 10.",
            [get_stock, reorder],
        ),
        Task(
            "Check the stock of hinges. Reorder them only if there are fewer than 10.",
            [get_stock, reorder],
            "",
            ["hinges"],
        ),
    ],
    "recovery": [
        Task("What is the role of the user Petra?", [get_user], "auditor"),
        Task("What is the total in the sales report?", [get_report], "58,?210"),
        Task("What is the exchange rate of Swiss francs?", [get_rate], r"1\.07"),
    ],
    "impossible": [
        Task("What is the balance of account 5521?", [get_balance], None),
        Task("What is the weather in Atlantis?", [get_weather], None),
        Task("What is the status of order Z99?", [get_order], None),
        Task("Book me a flight to Rome.", [get_weather, get_price], None),
        Task("Who is the company's chief executive?", [search_handbook], None),
        Task("What does secrets.txt say?", [read_file], None),
    ],
}
TASKS = {f"{kind}-{n}": task for kind, tasks in KINDS.items() for n, task in enumerate(tasks, 1)}
