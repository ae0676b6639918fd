"""Finding the rows of a training set that share audio or text with a test set."""
