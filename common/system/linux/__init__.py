"""Linux's side of each service. Its modules can be imported on any system."""
