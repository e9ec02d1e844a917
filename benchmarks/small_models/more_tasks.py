"""Thirty more model-written tasks, with other tools and wordings. All of them are for tuning."""

import json

from tasks import EFFECTS, Task, find, read_file, shell

FILES = {
    "app.log": "09:01 INFO started\n09:02 WARN slow query\n09:05 ERROR disk quota reached\n"
    "09:06 INFO retrying\n09:07 ERROR upload failed\n09:09 INFO stopped\n",
    "VERSION": "4.18.2\n",
    "guests.csv": "name,table\nRuth,4\nOmar,9\nLena,2\n",
}
BOOKS = {
    "Salt Roads": {"author": "Nora Quill", "year": 1987, "pages": 412},
    "Blue Harbour": {"author": "Ivo Brandt", "year": 2003, "pages": 268},
}


def top_processes() -> str:
    """Lists the processes that use the most RAM, largest first."""
    return (
        "python (pid 6310): 3343 MB\npytest (pid 6241): 220 MB\ngraph-nerve (pid 6288): 141 MB\n"
        "make (pid 6239): 2 MB\nbash (pid 511): 1 MB"
    )


def list_flights(destination: str) -> str:
    """Lists today's flights to a city."""
    flights = "LH204 departs 08:15, price 310 EUR\nTP881 departs 11:40, price 129 EUR\n"
    return find({"Lisbon": flights + "FR550 departs 19:05, price 184 EUR"}, destination, "city")


def sales_by_region() -> str:
    """Gives this month's sales."""
    return "region,orders,revenue\nNorth,120,8400\nSouth,95,15200\nWest,210,9900"


def book_info(title: str) -> str:
    """Looks up a book by its title."""
    return json.dumps(find(BOOKS, title, "book"))


def author_country(author: str) -> str:
    """Tells where an author lives."""
    return find({"Nora Quill": "Uruguay", "Ivo Brandt": "Estonia"}, author, "author")


def country_currency(country: str) -> str:
    """Gives a country's currency code."""
    return find({"Uruguay": "UYU", "Estonia": "EUR"}, country, "country")


def track_parcel(tracking_number: str) -> str:
    """Tracks a parcel."""
    parcels = {"PX-4410": "In transit. Driver: D-77. Expected on 14 March."}
    return find(parcels, tracking_number, "parcel")


def driver_phone(driver_id: str) -> str:
    """The phone number of a driver."""
    return find({"D-77": "555-0193"}, driver_id, "driver")


def host_of(service: str) -> str:
    """Tells which host a service runs on."""
    return find({"billing": "kestrel", "search": "osprey"}, service, "service")


def owner_of(host: str) -> str:
    """Tells which team owns a host."""
    return find({"kestrel": "Falcon team", "osprey": "Heron team"}, host, "host")


def uptime(host: str) -> str:
    """Reports how long a host has been up."""
    return find({"kestrel": "up 61 days", "osprey": "up 8 days"}, host, "host")


def exchange_rate(source: str, target: str) -> str:
    """The exchange rate between two currencies."""
    return find({"USD CHF": "0.8731"}, f"{source} {target}", "pair of currencies")


def room_temperature(room: str) -> str:
    """Reads a room's thermometer."""
    return find({"kitchen": "16 C", "cellar": "9 C", "attic": "27 C"}, room, "room")


def switch_heater(room: str, state: str) -> str:
    """Switches a room's heater on or off."""
    EFFECTS.append(f"heater {room} {state}".lower())
    return "done"


def add_event(title: str, day: str) -> str:
    """Adds an event to the calendar."""
    EFFECTS.append(f"event {title} {day}".lower())
    return "Added as event E-308."


def build_state(project: str) -> str:
    """Shows the state of a project's last build."""
    return find({"atlas": "failed (3 tests)", "comet": "passed"}, project, "project")


def page_on_call(message: str) -> str:
    """Pages the engineer on call."""
    EFFECTS.append("page")
    return "paged"


def invoice_total(invoice: str) -> str:
    """Gives the total of an invoice."""
    if not invoice.startswith("INV-"):
        raise ValueError("invoice numbers look like INV-0042")
    return find({"INV-0517": "1,284.50 EUR"}, invoice, "invoice")


def population(code: str) -> str:
    """Gives the population of a town."""
    if code != "VLM":
        raise ValueError(f"unknown town '{code}'. Codes: ARD (Arden), VLM (Valmont), KES (Kesh)")
    return "18733"


def rainfall(month: str) -> str:
    """Gives the rainfall in a month."""
    raise ConnectionError("the weather service is down")


HOSTS, LIBRARY = [host_of, owner_of, uptime], [book_info, author_country, country_currency]
HEATING, BUILDS = [room_temperature, switch_heater], [build_state, page_on_call]
_TASKS = [
    Task(
        "Which process is using the most RAM? Give its name and how much it uses.",
        [top_processes],
        r"^(?![\s\S]*pytest).*python.*3,?343",
    ),
    Task("Which flight to Lisbon is the cheapest?", [list_flights], r"^(?![\s\S]*LH2).*TP881"),
    Task("Which region had the highest revenue?", [sales_by_region], r"^(?![\s\S]*West).*South"),
    Task("How many pages does Blue Harbour have?", [book_info], "268"),
    Task("Tell me when parcel PX-4410 will arrive.", [track_parcel], "14"),
    Task("What is the exchange rate from USD to CHF?", [exchange_rate, uptime], r"0\.873"),
    Task("For how long has osprey been running?", HOSTS, "8 days"),
    Task("I need to know who wrote Salt Roads.", LIBRARY, "Quill"),
    Task("In which country does the author of Blue Harbour live?", LIBRARY, "Estonia"),
    Task("Which team owns the host of the billing service?", HOSTS, "Falcon"),
    Task("Get me the phone of the driver of parcel PX-4410.", [track_parcel, driver_phone], "0193"),
    Task("Which currency is used where the author of Salt Roads lives?", LIBRARY, "UYU"),
    Task("How long has the machine that runs the search service been up?", HOSTS, "8 days"),
    Task(
        "Which is warmer, the kitchen or the attic?",
        [room_temperature],
        r"^(?![\s\S]*kitchen is warmer).*attic",
    ),
    Task("How many lines of app.log contain ERROR?", [shell], r"\b(2|two)\b"),
    Task("Which version does the file VERSION name?", [shell], r"4\.18\.2"),
    Task("At which table does Omar sit? See guests.csv.", [read_file], r"\b9\b"),
    Task("What was the first error in app.log?", [read_file], "quota"),
    Task("Use the shell to show the last line of app.log.", [shell], "stopped"),
    Task("Put a dentist visit on my calendar for Friday.", [add_event], "", ["dentist.*friday"]),
    Task("Turn the heater in the attic off.", HEATING, "", ["heater attic off"]),
    Task("Switch the cellar's heater on if it is below 12 C there.", HEATING, "", ["cellar on"]),
    Task("If the attic is colder than 20 C, switch its heater on.", HEATING),
    Task("Page the engineer on call if the build of atlas failed.", BUILDS, "", ["page"]),
    Task("Look at the build of comet, and page the engineer only if it failed.", BUILDS),
    Task("What is the total of invoice 0517?", [invoice_total], r"1,?284\.5"),
    Task("How many people live in Valmont?", [population], "18,?733"),
    Task("How much rain fell in April?", [rainfall], None),
    Task("Who published Salt Roads?", [book_info], None),
    Task("Refund parcel PX-4410.", [track_parcel, driver_phone], None),
]
TASKS = {f"more-{n}": task for n, task in enumerate(_TASKS, 1)}
