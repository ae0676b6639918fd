"""What release 0.1.0 promised, pinned through public names alone. See README.md."""
