"""What a kernel's PTX says about its outputs: their element types, their layout and their tolerance."""
