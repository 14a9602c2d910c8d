"""Chat templates. They come with a model from a stranger, so they run in Jinja's sandbox."""

import datetime
import functools
import json
from collections.abc import Mapping, Sequence
from typing import NoReturn

import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox


class _Generation(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), True))


def rendered(
    template: str,
    messages: Sequence[Mapping[str, str]],
    prompt_reply: bool,
    named_tokens: Mapping[str, str],
) -> str:
    """The text of a conversation, in the setting that the hub's templates are written for."""
    if not messages or not all(isinstance(m, Mapping) and "role" in m for m in messages):
        raise ValueError('A conversation is a list such as [{"role": "user", "content": "Hi"}].')

    def refuse(reason: str) -> NoReturn:
        raise jinja2.TemplateError(reason)

    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, _Generation]
    )
    sandbox.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    try:
        return sandbox.from_string(template).render(
            messages=messages,
            add_generation_prompt=prompt_reply,
            tools=None,
            documents=None,
            raise_exception=refuse,
            strftime_now=datetime.datetime.now().strftime,
            **named_tokens,
        )
    except (jinja2.TemplateError, TypeError) as error:
        raise ValueError(f"The chat template cannot lay out these messages: {error}") from error
