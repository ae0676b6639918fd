"""Names for what code does, by which a later run can tell that it has changed."""
