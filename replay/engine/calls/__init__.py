"""Making the recorded API calls again: of the executor, or of a driver and its libraries."""
