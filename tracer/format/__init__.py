"""The trace file: its records, and how they are written and read. docs/format.md describes it."""
