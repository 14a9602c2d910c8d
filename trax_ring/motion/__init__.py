"""Motion tracking from inertial sensors."""
