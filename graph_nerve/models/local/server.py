"""The engine's own process: serves one model until its stdin closes.

Run as a script, so that it imports nothing but llama.cpp.
"""

import json
import os
import struct
import sys
from pathlib import Path


def serve() -> None:
    import xllamacpp

    options = json.loads(sys.stdin.readline())
    params = xllamacpp.CommonParams()
    params.model.path = options["path"]
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [options["key"]]
    params.ui = False
    params.n_ctx = options["context_window"]
    params.n_parallel = 1
    params.n_predict = options["context_window"] // 4
    params.cache_ram_mib = 1024
    params.slot_save_path = options["prompts"] + os.sep
    if _is_smollm3(options["path"]):
        params.chat_template = Path(__file__).with_name("smollm3.jinja").read_text()
    params.warmup = False
    params.verbosity = 1
    params.sampling.temp = 0
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = options["threads"]
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # llama.cpp logs to stdout too.
    server = xllamacpp.Server(params)
    print(server.listening_address, file=answer, flush=True)
    sys.stdin.read()
    os._exit(0)  # A clean shutdown would wait for the reply in progress.


def _is_smollm3(path: str) -> bool:
    """Searches the GGUF header for the architecture's key, type (8, text), length and value."""
    with Path(path).open("rb") as file:
        return b"general.architecture" + struct.pack("<IQ", 8, 7) + b"smollm3" in file.read(1 << 16)


if __name__ == "__main__":
    serve()
