"""A program that imports LangGraph once, and forks a process of the command for each order.

`forks.py` starts it and sends the orders. Its argument is the descriptor of their socket.
"""

import fcntl
import gc
import importlib
import io
import json
import os
import runpy
import socket
import sys
import termios

PRELOADED = (
    "graph_nerve.cli.main",
    "graph_nerve.cli.commands.running",
    "graph_nerve.runs.start",
    "jsonschema",
    "graph_nerve.actions.mcp.connection",
    "openai",
    "opentelemetry.sdk.trace",
    "prompt_toolkit",
    "rich.markdown",
    "uvicorn",
)


def serve(orders):
    """Returns only in a fork, with its order and its three standard descriptors."""
    while True:
        message, descriptors, _, _ = socket.recv_fds(orders, 2**20, 3)
        if not message:
            os._exit(0)
        reader, writer = os.pipe()
        if (middle := os.fork()) == 0:
            # The middle process ends at once, so that the tests' process adopts the command.
            if pid := os.fork():
                os.write(writer, str(pid).encode())
                os._exit(0)
            for descriptor in reader, writer, orders.detach():
                os.close(descriptor)
            return json.loads(message), descriptors
        os.waitpid(middle, 0)
        for descriptor in *descriptors, writer:
            os.close(descriptor)
        orders.send(os.read(reader, 32))
        os.close(reader)


def take_streams(descriptors):
    """Opens the standard streams as Python does at its start."""
    for number, name in enumerate(["stdin", "stdout", "stderr"]):
        os.dup2(descriptors[number], number)
        os.close(descriptors[number])
        old = getattr(sys, name)
        is_unbuffered = old.write_through and name != "stdin"
        file = os.fdopen(number, f"{old.mode}b", 0 if is_unbuffered else -1, closefd=False)
        stream = io.TextIOWrapper(
            file,
            encoding=old.encoding,
            errors=old.errors,
            newline="\n",
            line_buffering=old.line_buffering or file.isatty(),
            write_through=old.write_through,
        )
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)


def become_command(order, descriptors):
    take_streams(descriptors)
    if order["owns_terminal"]:
        os.setsid()
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    os.chdir(order["folder"])
    os.umask(order["umask"])
    os.environ.clear()
    os.environ.update(order["environment"])
    sys.argv[1:] = order["words"]
    sys.path.insert(0, order["folder"])  # As `python -m` does.
    runpy.run_module("graph_nerve", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    gc.disable()
    for module in PRELOADED:
        importlib.import_module(module)
    gc.freeze()  # Or each fork's collector would copy the whole heap.
    gc.enable()
    orders = socket.socket(fileno=int(sys.argv[1]))
    orders.send(b"ready")
    become_command(*serve(orders))
