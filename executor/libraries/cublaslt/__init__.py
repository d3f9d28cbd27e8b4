"""cuBLASLt: its descriptors, its fused matrix product, and its matrix transform."""
