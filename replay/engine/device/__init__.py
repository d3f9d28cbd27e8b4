"""A device kept in step with a recording, and running one operation on it."""
