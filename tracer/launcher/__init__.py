"""Starting a program with our libraries in it, and in each of its descendants."""
