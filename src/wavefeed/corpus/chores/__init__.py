"""What `Corpus` does with whole columns: reading, counting, sorting, combining and saving."""
