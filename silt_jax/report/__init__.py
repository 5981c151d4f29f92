"""The HTML report, the change table and the plots of a run."""
