"""Making a trace fit to hand to someone else: smaller, free of private detail, or as another kind of file."""
