"""Tables, their columns and rows, and views of them. Every operation on a corpus is built on these."""
