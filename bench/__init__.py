"""Times Weir beside its peers, on the same data in the same run, and compares their answers."""
