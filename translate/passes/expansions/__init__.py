"""Instructions that stand for a loop or for several accesses. Each is replaced by simpler ones.

The thread that issues an asynchronous operation carries it out at once, which is one of the orders that PTX
allows. Arithmetic that would take many instructions goes in a rule, under an opcode with a `#`, which no PTX
can have.
"""
