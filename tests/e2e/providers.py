"""Calls a proxy with OpenAI's and Anthropic's own clients: providers.py PORT KEY."""

import sys

import anthropic
import openai

MESSAGES = [{"role": "user", "content": "Hello"}]


def main(port: str, key: str) -> None:
    """Each call has a key of its own, which ends in the name that the test looks up."""
    url = f"http://127.0.0.1:{port}"
    for stream in (False, True):
        common = {"model": "any", "stream": stream}
        chat, responses = (
            openai.OpenAI(base_url=f"{url}/v1", api_key=f"{key}-{api}-{stream}")
            for api in ("chat", "responses")
        )
        by_key = anthropic.Anthropic(base_url=url, api_key=f"{key}-key-{stream}")
        by_token = anthropic.Anthropic(base_url=url, auth_token=f"{key}-token-{stream}")
        results = [
            chat.chat.completions.create(messages=MESSAGES, **common),
            responses.responses.create(input="Hello", **common),
            by_key.messages.create(messages=MESSAGES, max_tokens=99, **common),
            by_token.messages.create(messages=MESSAGES, max_tokens=99, **common),
        ]
        for result in results:
            assert list(result) if stream else result.usage


if __name__ == "__main__":
    main(*sys.argv[1:])
