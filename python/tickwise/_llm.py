import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar, Unpack, cast, overload

from ._collectors import Ranks, Results, Vectors
from ._job import Job
from ._loading import Engine
from ._options import (
    ChatOptions,
    EmbedOptions,
    EngineOptions,
    GenerateOptions,
    RerankOptions,
    options_json,
    to_json,
    utf8,
)
from ._results import Embeddings, Ranking, Result
from ._run import Kind, Run
from ._stream import Stream

Item = TypeVar("Item")
Prompt = str | Sequence[int]
Conversation = Sequence[Mapping[str, Any]]

_TEXTS_PER_REQUEST = 32


class LLM:
    """A loaded model. Any number of threads and tasks may call it at once, and their requests share its batches."""

    def __init__(
        self, model: str | os.PathLike[str], *, progress: bool = True, **options: Unpack[EngineOptions]
    ) -> None:
        """`model` is a GGUF file, a Hugging Face folder, or owner/repo[:quant], which is downloaded."""
        self._engine = Engine(model, options_json(options, EngineOptions), progress)

    @overload
    def generate(  # type: ignore[overload-overlap]
        self, prompt: str, /, *, progress: bool = True, raise_errors: bool = True, **options: Unpack[GenerateOptions]
    ) -> Result: ...
    @overload
    def generate(
        self,
        prompts: Iterable[Prompt],
        /,
        *,
        progress: bool = True,
        raise_errors: bool = True,
        **options: Unpack[GenerateOptions],
    ) -> list[Result]: ...
    def generate(
        self, given: Any, /, *, progress: bool = True, raise_errors: bool = True, **options: Unpack[GenerateOptions]
    ) -> Result | list[Result]:
        """Continues a text, or each text or list of token ids in a list.

        The first prompt that fails raises, and cancels the rest. With `raise_errors=False`, its Result has the error.
        """
        return self._generate(given, progress, raise_errors, options).finish()

    @overload
    async def agenerate(  # type: ignore[overload-overlap]
        self, prompt: str, /, *, progress: bool = True, raise_errors: bool = True, **options: Unpack[GenerateOptions]
    ) -> Result: ...
    @overload
    async def agenerate(
        self,
        prompts: Iterable[Prompt],
        /,
        *,
        progress: bool = True,
        raise_errors: bool = True,
        **options: Unpack[GenerateOptions],
    ) -> list[Result]: ...
    async def agenerate(
        self, given: Any, /, *, progress: bool = True, raise_errors: bool = True, **options: Unpack[GenerateOptions]
    ) -> Result | list[Result]:
        """`generate` for asyncio. Cancelling the task cancels its requests."""
        return await self._generate(given, progress, raise_errors, options).async_finish()

    @overload
    def chat(
        self,
        conversation: Conversation,
        /,
        *,
        progress: bool = True,
        raise_errors: bool = True,
        **options: Unpack[ChatOptions],
    ) -> Result: ...
    @overload
    def chat(
        self,
        conversations: Iterable[Conversation],
        /,
        *,
        progress: bool = True,
        raise_errors: bool = True,
        **options: Unpack[ChatOptions],
    ) -> list[Result]: ...
    def chat(
        self, given: Any, /, *, progress: bool = True, raise_errors: bool = True, **options: Unpack[ChatOptions]
    ) -> Result | list[Result]:
        """Answers a list of OpenAI's messages, or each of a list of such lists. Errors are as in `generate`."""
        return self._chat(given, progress, raise_errors, options).finish()

    @overload
    async def achat(
        self,
        conversation: Conversation,
        /,
        *,
        progress: bool = True,
        raise_errors: bool = True,
        **options: Unpack[ChatOptions],
    ) -> Result: ...
    @overload
    async def achat(
        self,
        conversations: Iterable[Conversation],
        /,
        *,
        progress: bool = True,
        raise_errors: bool = True,
        **options: Unpack[ChatOptions],
    ) -> list[Result]: ...
    async def achat(
        self, given: Any, /, *, progress: bool = True, raise_errors: bool = True, **options: Unpack[ChatOptions]
    ) -> Result | list[Result]:
        """`chat` for asyncio. Cancelling the task cancels its requests."""
        return await self._chat(given, progress, raise_errors, options).async_finish()

    def stream(self, prompt: Prompt, /, **options: Unpack[GenerateOptions]) -> Stream:
        """Continues one prompt, piece by piece."""
        return Stream(self._run("generate", options_json(options, GenerateOptions), [{"prompt": [_prompt(prompt)]}]))

    def stream_chat(self, conversation: Conversation, /, **options: Unpack[ChatOptions]) -> Stream:
        """Answers one conversation, piece by piece."""
        return Stream(self._run("chat", options_json(options, ChatOptions), [{"messages": _messages(conversation)}]))

    def embed(
        self, texts: str | Iterable[Prompt], /, *, progress: bool = True, **options: Unpack[EmbedOptions]
    ) -> Embeddings:
        """Gives a vector for a text, or for each text or list of token ids in a list."""
        return self._embed(texts, progress, options).finish()

    async def aembed(
        self, texts: str | Iterable[Prompt], /, *, progress: bool = True, **options: Unpack[EmbedOptions]
    ) -> Embeddings:
        """`embed` for asyncio."""
        return await self._embed(texts, progress, options).async_finish()

    def rerank(self, query: str, documents: Iterable[str], **options: Unpack[RerankOptions]) -> Ranking:
        """Sorts documents by their relevance to a query."""
        return self._rerank(query, documents, options).finish()

    async def arerank(self, query: str, documents: Iterable[str], **options: Unpack[RerankOptions]) -> Ranking:
        """`rerank` for asyncio."""
        return await self._rerank(query, documents, options).async_finish()

    def stats(self) -> dict[str, Any]:
        """The totals so far, as the server's /stats has them."""
        return cast(dict[str, Any], json.loads(self._engine.native.stats()))

    def backend(self) -> dict[str, Any]:
        """The back end in use, why it was chosen, and each device with its memory."""
        return cast(dict[str, Any], json.loads(self._engine.native.backend()))

    def model(self) -> dict[str, Any]:
        """The model's name, task, size and longest context."""
        return cast(dict[str, Any], json.loads(self._engine.native.model()))

    def close(self) -> None:
        """Frees the model. Calls that are running, and later ones, raise UnavailableError."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run(self, kind: Kind, options: str, inputs: Iterable[Mapping[str, object]]) -> Run:
        return Run(self._engine, kind, options, [to_json(each) for each in inputs])

    def _generate(
        self, given: Any, progress: bool, raise_errors: bool, options: GenerateOptions
    ) -> Job[Result | list[Result]]:
        is_list = not isinstance(given, str)
        prompts = _prompts(given)
        # In a list of its own, a list of texts is refused, and not taken for a batch.
        run = self._run("generate", options_json(options, GenerateOptions), ({"prompt": [each]} for each in prompts))
        return Job(run, Results(len(prompts), is_list=is_list, raise_errors=raise_errors), len(prompts), progress)

    def _chat(self, given: Any, progress: bool, raise_errors: bool, options: ChatOptions) -> Job[Result | list[Result]]:
        items = _messages(given)
        is_list = not items or not isinstance(items[0], Mapping)
        chats = items if is_list else [items]
        run = self._run("chat", options_json(options, ChatOptions), ({"messages": _messages(each)} for each in chats))
        return Job(run, Results(len(chats), is_list=is_list, raise_errors=raise_errors), len(chats), progress)

    def _embed(self, given: str | Iterable[Prompt], progress: bool, options: EmbedOptions) -> Job[Embeddings]:
        texts, size = _prompts(given), _TEXTS_PER_REQUEST
        for index, text in enumerate(texts):
            if isinstance(text, str):
                utf8(text, index)
        parts = ({"input": texts[first : first + size]} for first in range(0, len(texts), size))
        return Job(self._run("embed", options_json(options, EmbedOptions), parts), Vectors(size), len(texts), progress)

    def _rerank(self, query: str, documents: Iterable[str], options: RerankOptions) -> Job[Ranking]:
        texts = _listed(documents, "documents must be a list of texts")
        inputs = [{"query": query, "documents": texts}] if texts else []
        return Job(self._run("rerank", options_json(options, RerankOptions), inputs), Ranks(texts))


def _listed(given: Iterable[Item], expected: str) -> list[Item]:
    """Refuses what `list` would take apart into characters or keys."""
    if hasattr(given, "tolist"):
        given = given.tolist()
    if isinstance(given, str | bytes | bytearray | Mapping) or not isinstance(given, Iterable):
        raise TypeError(f"{expected}, not {type(given).__name__}")
    return list(given)


def _messages(given: Iterable[Item]) -> list[Item]:
    return _listed(given, 'expected a list of messages, such as [{"role": "user", "content": "Hello"}]')


def _prompt(given: Prompt) -> Prompt:
    return given if isinstance(given, str) else _listed(given, "each prompt must be a text or a list of token ids")


def _prompts(given: str | Iterable[Prompt]) -> list[Prompt]:
    if isinstance(given, str):
        return [given]
    return [_prompt(each) for each in _listed(given, "expected a text, or a list of texts or of lists of token ids")]
