"""The parts that the app and its panes are drawn with."""
