"""Finding the bugs of the program itself in one launch. `replay/sanitize/` does so for a whole trace."""
