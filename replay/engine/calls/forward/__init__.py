"""Making recorded calls again on a real driver, and on the math libraries beside it."""
