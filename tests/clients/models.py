"""Calls a proxy with OpenAI's, Anthropic's and Google's own clients: models.py PORT PROVIDER_PORT."""

import sys
import time
from collections.abc import Callable

import anthropic
import openai
from google import genai

URL = f"http://127.0.0.1:{sys.argv[1]}"
PROVIDER_URL = f"http://127.0.0.1:{sys.argv[2]}"
MESSAGES = [{"role": "user", "content": "Hello"}]


def openai_as(user: str) -> openai.OpenAI:
    return openai.OpenAI(
        base_url=f"{URL}/v1", api_key="none", default_headers={"x-user": user}
    )


def chat(user: str, stream: bool) -> object:
    return openai_as(user).chat.completions.create(
        model="any", messages=MESSAGES, stream=stream
    )


def chunks_from(url: str) -> list[object]:
    client = openai_as("/v1/chat/completions@compared").copy(base_url=f"{url}/v1")
    stream = client.chat.completions.create(model="any", messages=MESSAGES, stream=True)
    return [chunk.choices for chunk in stream]


def responses(user: str, stream: bool) -> object:
    return openai_as(user).responses.create(model="any", input="Hello", stream=stream)


def messages(user: str, stream: bool) -> object:
    client = anthropic.Anthropic(
        base_url=URL, api_key="none", default_headers={"x-user": user}
    )
    return client.messages.create(
        model="any", messages=MESSAGES, max_tokens=999, stream=stream
    )


def gemini(user: str, stream: bool) -> object:
    # It retries only if it is asked to, and then by its own clock.
    retries = {"attempts": 4} if user.startswith("short") else None
    options = {"base_url": URL, "headers": {"x-user": user}, "retry_options": retries}
    with genai.Client(api_key="none", http_options=options) as client:
        if stream:
            return list(
                client.models.generate_content_stream(model="any", contents="Hello")
            )
        return client.models.generate_content(model="any", contents="Hello")


def meet_limits(call: Callable[[str, bool], object], refusal: type[Exception]) -> None:
    call(f"short-{call.__name__}", False)
    start = time.monotonic()
    call(f"short-{call.__name__}", False)
    assert time.monotonic() - start > 1, "it waits out a short limit"

    call(f"long-{call.__name__}", False)
    for stream in (False, True):
        try:
            call(f"long-{call.__name__}", stream)
        except refusal as error:
            assert (
                "The rate limit is exceeded (rule long). Try again in" in error.message
            ), error
        else:
            raise AssertionError("it was not refused")


def main() -> None:
    """Each call's user is the path by which the test looks up its cost."""
    paths = {
        chat: "/v1/chat/completions",
        responses: "/v1/responses",
        messages: "/v1/messages",
        gemini: "/v1beta/models/any:generateContent",
    }
    for call, path in paths.items():
        assert call(f"{path}@plain", False)
        assert list(call(f"{path}@stream", True))
    assert chunks_from(URL) == chunks_from(PROVIDER_URL), "Weir adds no chunk"
    embeddings = openai_as("/v1/embeddings@plain").embeddings
    assert embeddings.create(model="any", input="Hello", encoding_format="float").data

    meet_limits(chat, openai.RateLimitError)
    meet_limits(messages, anthropic.RateLimitError)
    meet_limits(gemini, genai.errors.ClientError)


main()
