"""What differs between machines: address spaces, special registers, barriers, lane exchange, control flow."""
