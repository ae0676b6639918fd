"""What tasks are made of: the audio input, padding, limits and the layout of prompts."""
