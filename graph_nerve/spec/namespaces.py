"""The built-in namespaces. `actions/builtin/` has a module for each, with these functions."""

from pydantic import ValidationInfo

from graph_nerve.machine.plugins import plugin_names

NAMESPACES = {
    "memory": ("save_memory", "delete_memory", "recall_memory"),
    "goal": ("update_goal",),
    "planning": (
        "add_plan_step",
        "delete_plan_step",
        "set_step_completed",
        "set_step_incomplete",
        "clear_plan",
    ),
    "task": ("task_complete", "task_impossible"),
    "time": ("wait",),
    "reasoning": ("think", "clear_thoughts"),
    "filesystem": (
        "read_file",
        "list_folder_contents",
        "search_files",
        "find_files",
        "append_to_file",
        "write_file",
        "edit_file",
    ),
    "shell": ("shell", "job_output", "job_stop"),
    "http": ("http_request", "http_set_header", "http_clear_headers"),
    "web": ("fetch",),
    "user": ("ask_user",),
    "rag": ("search",),
    "image": ("image_generator",),
}
DEFAULT_NAMESPACES = ("memory", "goal", "planning", "task", "time")
BUILTINS = [f"{space}.{name}" for space, names in NAMESPACES.items() for name in names]
COMPANIONS = {
    "search_files": "read_file",
    "find_files": "list_folder_contents",
    "edit_file": "write_file",
    "job_output": "shell",
    "job_stop": "shell",
}
"""Maps a built-in to one with the same power. Overriding the second also removes the first."""

APPEND_TARGET = "filesystem.append_to_file.target"
HTTP_TARGET = "HTTP_TARGET"
IMAGE_VARIABLES = ("IMAGE_GENERATOR", "IMAGE_SIZE", "IMAGE_STEPS")


def is_plugin(space: str, info: ValidationInfo) -> bool:
    """Checks for a plugin's namespace. Only the loader looks: a stored run opens without it."""
    is_loading = info.context is not None
    return space not in NAMESPACES and (not is_loading or space in plugin_names("namespace"))
