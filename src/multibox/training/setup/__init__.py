"""From the options and the data to a run that is ready to start."""
