"""What two or more of the other packages need. It imports none of them."""
