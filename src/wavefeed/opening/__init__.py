"""Opening a source as a view: indexing, annotations, and checks that a manifest was read correctly."""
