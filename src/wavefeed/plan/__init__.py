"""Which rows make which batch, and which rank takes it. Pure arithmetic: no audio, no workers."""
