"""The embedded embedder: a sentence-transformers model on ONNX Runtime, with mean pooling."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from onnxruntime import InferenceSession, SessionOptions
from tokenizers import Tokenizer

from graph_nerve.core.errors import SetupError
from graph_nerve.core.text import first_line
from graph_nerve.machine.paths import expand_user
from graph_nerve.machine.threads import chosen_threads
from graph_nerve.retrieval.stored import Vectors

_FILES = ("tokenizer.json", "onnx/model.onnx")
_LONGEST = 256  # Tokens, as sentence-transformers sets for MiniLM.
_TOKENS_PER_BATCH = 512  # Larger batches overflow the processor's cache, and are slower.


class Onnx:
    """An embedding model that runs in this process."""

    def __init__(self, name: str, folder: Path) -> None:
        """Loads the model `name`: a folder relative to `folder`, or a Hugging Face repository."""
        options = SessionOptions()
        options.intra_op_num_threads = chosen_threads()
        # Idle threads would spin, and take the cores from a chat model.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            local = folder / expand_user(name)
            if local.is_dir():
                words, model = (str(local / file) for file in _FILES)
            else:
                words, model = (_fetch(name, file) for file in _FILES)
            self._tokenizer = Tokenizer.from_file(words)
            self._session = InferenceSession(model, options, ["CPUExecutionProvider"])
        except ModuleNotFoundError:
            raise
        except Exception as error:
            cause = first_line(error)
            raise SetupError(
                f"local://{name}: can't load it: check the network, and name a folder or a "
                f"Hugging Face repository that has {' and '.join(_FILES)} ({cause})"
            ) from error
        self._tokenizer.enable_truncation(_LONGEST)
        self._tokenizer.no_padding()

    def embed(self, texts: list[str]) -> Vectors:
        tokens = [self._tokenizer.encode(text).ids for text in texts]
        order = sorted(range(len(texts)), key=lambda index: len(tokens[index]), reverse=True)
        vectors: dict[int, Vectors] = {}
        while order:
            count = _TOKENS_PER_BATCH // len(tokens[order[0]])
            run, order = order[:count], order[count:]
            vectors.update(zip(run, self._run([tokens[index] for index in run]), strict=True))
        return np.array([vectors[index] for index in range(len(texts))])

    def _run(self, tokens: list[list[int]]) -> Vectors:
        lengths = np.array([len(row) for row in tokens])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(tokens)
        inputs = {
            "input_ids": ids,
            "attention_mask": mask.astype(np.int64),
            "token_type_ids": np.zeros_like(ids),
        }
        states = self._session.run(
            None, {wanted.name: inputs[wanted.name] for wanted in self._session.get_inputs()}
        )
        # The sum of the tokens' states equals their mean, once it is normalised.
        sums: Vectors = (states[0] * mask[..., None]).sum(axis=1)
        return sums

    def close(self) -> None:
        del self._session


def _fetch(repository: str, file: str) -> str:
    from huggingface_hub import hf_hub_download

    # The cache first: it is quicker, and new weights would not match the stored vectors.
    with suppress(FileNotFoundError):
        return hf_hub_download(repository, file, local_files_only=True)
    return hf_hub_download(repository, file)
