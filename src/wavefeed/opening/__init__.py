"""From a source to a view: indexing, annotations, and checks that a manifest was read as it was meant."""
