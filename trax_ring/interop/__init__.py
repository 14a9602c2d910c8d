"""Keras, exported formats and real Trax."""
