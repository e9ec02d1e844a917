"""Items of the Berkeley Function Calling Leaderboard v4 (Apache-2.0), and its own checker."""

import json
import random
import subprocess
import sys
import tempfile
import types
import zipfile
from pathlib import Path

RELEASE = "2026.3.23"
CATEGORIES = ("simple_python", "multiple", "parallel", "irrelevance")
ITEMS, SEED = 30, 0
_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
_FOLDER = Path(__file__).parents[2] / ".tools" / f"bfcl-{RELEASE}"


def install():
    """Unzips the wheel, whose pins clash with ours."""
    if not _FOLDER.exists():
        with tempfile.TemporaryDirectory() as scratch:
            words = ["download", "-q", "--no-deps", "-d", scratch, f"bfcl-eval=={RELEASE}"]
            subprocess.run([sys.executable, "-m", "pip", *words], check=True)
            zipfile.ZipFile(next(Path(scratch).glob("*.whl"))).extractall(_FOLDER)
    sys.path.append(str(_FOLDER))
    # The real table imports every vendor's SDK. The checker reads only this field of it.
    table = types.ModuleType("bfcl_eval.constants.model_config")
    table.MODEL_CONFIG_MAPPING = {"m": types.SimpleNamespace(underscore_to_dot=True)}
    sys.modules[table.__name__] = table


def _read(category, *folder):
    file = _FOLDER.joinpath("bfcl_eval/data", *folder, f"BFCL_v4_{category}.json")
    return [json.loads(line) for line in file.read_text().splitlines()]


def sample(category, skip=0, count=ITEMS):
    """The scored items come first in a seeded order. Try changes on those after them."""
    items = _read(category)
    random.Random(SEED).shuffle(items)
    return items[skip : skip + count]


def question(item):
    return "\n\n".join(message["content"] for message in item["question"][0])


def tools(item):
    """In OpenAI's form, which allows neither dots in names nor Python's names for types."""
    return [
        {
            "name": function["name"].replace(".", "_"),
            "description": function["description"],
            "parameters": _json_schema(function["parameters"]),
        }
        for function in item["function"]
    ]


def _json_schema(schema):
    schema = schema | {"type": _JSON_TYPES.get(schema["type"], schema["type"])}
    if "properties" in schema:
        schema["properties"] = {n: _json_schema(s) for n, s in schema["properties"].items()}
    if "items" in schema:
        schema["items"] = _json_schema(schema["items"])
    return schema


def passes(category, item, calls):
    """`calls` are the first reply's, each as `{name: arguments}`."""
    from bfcl_eval.constants.enums import Language
    from bfcl_eval.eval_checker.ast_eval.ast_checker import ast_checker

    if category == "irrelevance":
        return not any(tool["name"] in call for tool in tools(item) for call in calls)
    answers = {case["id"]: case["ground_truth"] for case in _read(category, "possible_answer")}
    verdict = ast_checker(
        item["function"], calls, answers[item["id"]], Language.PYTHON, category, "m"
    )
    return verdict["valid"]
