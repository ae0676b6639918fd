"""The building blocks of tasks: the audio input, padding, limits and the layout of prompts."""
