"""What the cuda, hip and intel devices share: all that stands between a vendor's runtime and `Device`."""
