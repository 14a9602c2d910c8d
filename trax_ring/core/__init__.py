"""The `Layer` class and the machinery behind it. Users import these from `trax_ring.layers`."""
