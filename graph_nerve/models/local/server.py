"""The engine's own process: serves one model until its stdin closes.

Run as a script, so that it imports nothing but llama.cpp.
"""

import json
import os
import sys


def serve() -> None:
    import xllamacpp

    options = json.loads(sys.stdin.readline())
    params = xllamacpp.CommonParams()
    params.model.path = options["path"]
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [options["key"]]
    params.ui = False
    params.n_parallel = options["slots"]
    params.n_ctx = options["context_window"] * options["slots"]  # The slots divide it up.
    params.n_predict = options["context_window"] // 4
    params.n_ctx_checkpoints = options["checkpoints"]
    params.cache_ram_mib = options["spare_mib"]
    params.cache_idle_slots = False
    params.slot_save_path = options["prompts"] + os.sep
    params.chat_template = options["template"]
    params.default_template_kwargs = {"enable_thinking": "false"}
    params.warmup = False
    # Fitting the model to a GPU's memory takes a trial load, which a CPU can do without.
    params.fit_params = any(device["name"] != "CPU" for device in xllamacpp.get_device_info())
    params.verbosity = 1
    for name, value in options["sampling"].items():
        setattr(params.sampling, name, value)
        # llama.cpp takes from the file each setting that is not marked as ours.
        mark = f"COMMON_PARAMS_SAMPLING_CONFIG_{name.upper()}"
        params.sampling.user_sampling_config |= getattr(
            xllamacpp.common_params_sampling_config, mark, 0
        )
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = options["threads"]
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # llama.cpp logs to stdout too.
    server = xllamacpp.Server(params)
    print(server.listening_address, file=answer, flush=True)
    sys.stdin.read()
    os._exit(0)  # A clean shutdown would wait for the reply in progress.


if __name__ == "__main__":
    serve()
