"""Reformer's attention."""

__all__: list[str] = []
