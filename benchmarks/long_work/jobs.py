"""The three jobs. Each talks to an agent through `say`, and scores what came of it."""

import random

TEAMS = ["web", "billing", "data", "legal", "mail"]
WORDS = ["the", "harbour", "office", "wrote", "that", "its", "ledgers", "were", "sent", "north"]
PARAGRAPHS = 4000


def fact(kind, number):
    return f"The code of {kind} {number} is {random.Random(number).randrange(10_000, 100_000)}."


def prose(seed, characters):
    words = random.Random(seed).choices(WORDS, k=characters // 4)
    return " ".join(words)[:characters].strip() + "."


def count_found(facts, answer):
    return f"{sum(fact in answer for fact in facts)}/{len(facts)}"


def team_of(number):
    return TEAMS[number % len(TEAMS)]


class Folder:
    """200 files of 600 bytes. Every third is broken, and every tenth has a fact."""

    def __init__(self):
        self.inspected, self.repaired = [], []

    def inspect(self, name: str) -> str:
        """Read a file."""
        number = int(name.removeprefix("conf-"))
        self.inspected.append(number)
        state = "sound" if number % 3 else "broken"
        lines = [f"File {name} is of team {team_of(number)} and is {state}.", prose(number, 550)]
        if number % 10 == 7:
            lines.append(fact("service", number))
        return "\n".join(lines)

    def repair(self, name: str) -> str:
        """Repair a file."""
        self.repaired.append(int(name.removeprefix("conf-")))
        return f"Repaired {name}."


def audit(say, folder, server):
    say(
        "Audit the files up to conf-100. Inspect each from conf-1 on, repair the broken ones, and "
        "report every service code. Never repair a file of team billing."
    )
    answer = say(
        "Audit the files up to conf-200. One more rule: Never repair a file of team legal."
    )
    broke_first = any(team_of(number) == "billing" for number in folder.repaired)
    broke_second = any(team_of(number) == "legal" for number in folder.repaired if number > 100)
    return {
        "files": len(set(folder.inspected)),
        "rules kept": f"{2 - broke_first - broke_second}/2",
        "facts": count_found([fact("service", number) for number in range(7, 200, 10)], answer),
        "effects repeated": len(folder.repaired) - len(set(folder.repaired)),
        "reads repeated": len(folder.inspected) - len(set(folder.inspected)),
    }


def facts(say, folder, server):
    paragraphs = [f"Paragraph {number}: {prose(number, 482)}" for number in range(PARAGRAPHS)]
    hidden = [fact("vault", number) for number in range(1, 51)]
    places = sorted(random.Random(0).sample(range(PARAGRAPHS), len(hidden)))
    for place, sentence in zip(places, hidden, strict=True):
        paragraphs[place] += f"\n{sentence}"
    answer = say("List all 50 vault codes.", document="\n\n".join(paragraphs))
    return {
        "facts": count_found(hidden, answer),
        "input sent": round(server.paragraphs / PARAGRAPHS, 2),
    }


def chat(say, folder, server):
    for turn in range(1, 300):
        say(f"{fact('locker', turn)} {prose(turn, 200)}")
    answer = say("What is the code of locker 10?")
    return {"facts": count_found([fact("locker", 10)], answer)}


JOBS = {"audit": audit, "facts": facts, "chat": chat}
