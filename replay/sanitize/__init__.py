"""`sanitize`: the bugs of the recorded program itself, found by running its trace on the CPU."""
