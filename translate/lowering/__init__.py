"""From PTX to LLVM IR. `kernel.py` is the entry, and `rules.py` says how an instruction gets its meaning."""
