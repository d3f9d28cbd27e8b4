"""The layers of neural networks, as cuDNN computes them. They are written over `Bounded` arrays."""
