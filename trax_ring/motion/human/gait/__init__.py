"""Walking, running and stairs: strides, their kinds, and the figures that sum them up."""
