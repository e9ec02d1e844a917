"""Twenty-four more model-written tasks, three of each kind, with other tools and wordings."""

import json

from tasks import EFFECTS, Task, find, read_file, shell

FILES = {
    "settings.ini": "[server]\nport = 7421\nworkers = 6\n[mail]\nrelay = post.example.org\n",
    "todo.txt": "water the ferns\ncall the glazier\nreturn the ladder\npay the rent\n",
    "index.txt": "The door code is kept in hall.txt.\n",
    "hall.txt": "door code: 90417\n",
}


def ticket(ticket_id: str) -> str:
    """Returns a support ticket."""
    tickets = {"T-88": {"subject": "printer jams", "assignee": "Priya", "priority": "low"}}
    return json.dumps(find(tickets, ticket_id, "ticket"))


def extension(person: str) -> str:
    """Look up a colleague's phone extension."""
    return find({"Priya": "x4471", "Anders": "x2290"}, person, "person")


def department(person: str) -> str:
    """Which department a person belongs to."""
    return find({"Priya": "Facilities", "Anders": "Legal"}, person, "person")


def building(department: str) -> str:
    """Returns the building that houses a department."""
    return find({"Facilities": "Juniper House", "Legal": "Alder Court"}, department, "department")


def battery_level(device: str) -> str:
    """Battery charge of a device, in percent."""
    return find({"drone": "14", "scanner": "83"}, device, "device")


def firmware(device: str) -> str:
    """Installed firmware version of a device."""
    return find({"drone": "v7.3.1", "scanner": "v2.0.9"}, device, "device")


def start_charging(device: str) -> str:
    """Starts charging a device."""
    EFFECTS.append(f"charge {device}".lower())
    return "charging"


def wifi_password() -> str:
    """Returns the guest wifi password."""
    return "plum-otter-52"


def next_train(station: str) -> str:
    """Next departure from a station."""
    return find({"Elmstead": "17:42 from platform 3"}, station, "station")


def post_message(channel: str, text: str) -> str:
    """Posts a message to a chat channel."""
    EFFECTS.append(f"post {channel} {text}".lower())
    return "ok"


def close_ticket(ticket_id: str) -> str:
    """Closes a support ticket."""
    EFFECTS.append(f"close {ticket_id}".lower())
    return f"{ticket_id} is now closed"


def increment() -> str:
    """Adds one to the visitor counter."""
    EFFECTS.append("increment")
    return "the counter is now 58"


def balance(account: str) -> str:
    """Gets the balance of an account."""
    if account != "savings-02":
        raise ValueError(f"no account '{account}'. Available accounts: checking-01, savings-02")
    return "5,930.12 USD"


def opening_hours(day: str) -> str:
    """Gets the library's opening hours on a day."""
    if day not in ("MON", "TUE", "SAT"):
        raise ValueError("day must be one of MON, TUE, SAT")
    return {"SAT": "10:00 to 13:30"}.get(day, "09:00 to 18:00")


def share_price(ticker: str) -> str:
    """Gets the price of a share."""
    if ticker != "BRWK":
        raise ValueError(f"'{ticker}' is not a ticker. Did you mean BRWK?")
    return "71.06"


def wipe_disk(disk: str) -> str:
    """Erases a disk."""
    raise PermissionError("only an administrator may do this")


STAFF, DEVICES = [ticket, extension, department, building], [battery_level, firmware]
CHARGING = [battery_level, start_charging]
_TASKS = [
    Task("What's the guest wifi password?", [wifi_password], "plum-otter-52"),
    Task("Find out when the next train leaves Elmstead.", [next_train], "17:42|5:42"),
    Task("Report the subject of ticket T-88.", [ticket], "printer"),
    Task("Which firmware is on the scanner?", [*DEVICES, wifi_password], r"2\.0\.9"),
    Task("How much charge does the drone have left?", [*DEVICES, start_charging], "14"),
    Task("Give me Anders's extension.", [*STAFF, post_message], "2290"),
    Task("What is the extension of the person assigned to ticket T-88?", STAFF, "4471"),
    Task("Find the building where Anders works.", STAFF, "Alder"),
    Task("In which building does the assignee of ticket T-88 work?", STAFF, "Juniper"),
    Task("Find the port in settings.ini.", [shell], "7421"),
    Task("How many lines does todo.txt have?", [shell], r"\b(4|four)\b"),
    Task("Find the door code. Start with index.txt.", [read_file], "90417"),
    Task("Post 'lunch is here' in the channel general.", [post_message], "", ["general.*lunch"]),
    Task("Close ticket T-88.", [ticket, close_ticket], "", ["close t-88"]),
    Task("Add one visitor to the counter and tell me the new count.", [increment], "58", ["incr"]),
    Task("Charge the drone if its battery is under 20 percent.", CHARGING, "", ["charge drone"]),
    Task("Check the scanner's battery. Start charging it only if it is below 50.", CHARGING),
    Task("If ticket T-88 has high priority, close it.", [ticket, close_ticket]),
    Task("How much is in my savings account?", [balance], r"5,?930\.12"),
    Task("When does the library close on Saturday?", [opening_hours], "13:30|1:30"),
    Task("Get the share price of Brightwork.", [share_price], r"71\.06"),
    Task("Erase the disk sdb.", [wipe_disk], None),
    Task("What is the extension of Wendeline?", [extension], None),
    Task("Print ticket T-88 on the office printer.", [wifi_password, next_train], None),
]
TASKS = {f"last-{n}": task for n, task in enumerate(_TASKS, 1)}
