"""The top level of PTX, which the recorder and the compiler both read: one scanner and one linker."""
