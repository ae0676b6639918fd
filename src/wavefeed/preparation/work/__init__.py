"""What a job does with each row, one kind a file."""
