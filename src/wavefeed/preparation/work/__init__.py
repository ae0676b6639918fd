"""The kinds of work that a job can do with each row, one in each file."""
