"""An embeddings server on loopback, for OpenAI's API and Ollama's. Its vectors count words."""

import re
import zlib

from tests.support.server import Raw, Server

WIDTH = 256


def bag_of_words(text, width=WIDTH):
    vector = [0] * width
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(word.encode()) % width] += 1
    return vector


class Embeddings(Server):
    """Answers with word-count vectors, after any scripted replies such as errors."""

    embed = staticmethod(bag_of_words)

    @property
    def texts(self):
        return [text for request in self.requests for text in request.body["input"]]

    def _answer(self, request):
        self.requests.append(request)
        if self._replies:
            reply = self._replies.popleft()
            return reply(request) if callable(reply) else reply
        vectors = [self.embed(text) for text in request.body["input"]]
        if request.path == "/api/embed":
            return Raw(200, {"embeddings": vectors})
        assert request.path == "/v1/embeddings"
        data = [{"index": n, "embedding": vector} for n, vector in enumerate(vectors)]
        return Raw(200, {"data": data[::-1]})  # The API promises an index, not an order.
