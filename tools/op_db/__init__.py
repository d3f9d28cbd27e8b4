"""PyTorch's operator database as an outside judge: each operator under `run`, against PyTorch's CPU path."""
