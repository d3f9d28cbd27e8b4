"""The one description of the CUDA APIs, which drives recording, decoding, replay and `run`."""
