"""The order of streams, which saved states of version 2 rely on. It must never change."""
