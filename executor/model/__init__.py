"""What CUDA keeps track of: contexts, memory, streams, code and graphs. No API call is decoded here."""
