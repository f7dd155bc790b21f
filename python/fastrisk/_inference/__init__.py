"""Standard errors, and the curvature that they invert."""
