"""Rules for instructions that need the machine: moves, memory, atomics, calls, barriers and lane exchange."""
