"""Many traces at once: as a regression suite, or as reports to be grouped by cause."""
