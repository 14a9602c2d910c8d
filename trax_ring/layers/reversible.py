"""Reversible layers."""

__all__: list[str] = []
