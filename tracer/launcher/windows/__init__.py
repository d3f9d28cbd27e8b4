"""Windows: the gate has each new process given our DLLs before it runs."""
