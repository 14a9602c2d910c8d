"""Continue a text, or answer a message, with a pretrained or fine-tuned language model."""

import argparse
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the model, the prompt and the way of sampling."""
    add = parser.add_argument
    add("model", metavar="NAME_OR_DIR", help="a model on the hub, its folder, or a run's folder")
    add("prompt", metavar="PROMPT", help="the text; - reads it from the standard input")
    add("--max-tokens", type=int, default=100, metavar="N", help="at most (default: 100)")
    add("--temperature", type=float, metavar="T", help="0 is greedy (default: the model's, or 1)")
    add("--top-k", type=int, metavar="K", help="sample among the K likeliest tokens")
    add("--top-p", type=float, metavar="P", help="sample among the likeliest that add up to P")
    add("--stop", action="append", default=[], metavar="TEXT", help="end before this; repeatable")
    add("--seed", type=int, metavar="N", help="makes the samples repeatable")
    add(
        "--chat",
        action=argparse.BooleanOptionalAction,
        help="send PROMPT as a user's message (default: if the model has a chat template)",
    )
    add(
        "--no-generation-config",
        action="store_true",
        help="pass over the way of sampling that the model's files ask for",
    )
    add("--system", metavar="TEXT", help="the system message of a chat")


def run(args: argparse.Namespace) -> None:
    """Prints the continuation as it is made."""
    from trax_ring import pretrained, text

    prompt = sys.stdin.read() if args.prompt == "-" else args.prompt
    tokenizer = pretrained.tokenizer(args.model)
    if args.no_generation_config:
        tokenizer.generation_config = {}
    if args.system and args.chat is False:
        raise ValueError("--system is a part of a chat. Leave it out, or leave out --no-chat.")
    if args.chat or args.system or (args.chat is None and tokenizer.chat_template):
        roles = [("system", args.system)] * bool(args.system) + [("user", prompt)]
        prompt = [{"role": role, "content": content} for role, content in roles]
    pieces = text.stream(
        pretrained.load(args.model),
        tokenizer,
        prompt,
        args.max_tokens,
        args.temperature,
        top_k=args.top_k,
        top_p=args.top_p,
        stop=args.stop,
        seed=args.seed,
    )
    for piece in pieces:
        print(piece, end="", flush=True)
    print()
