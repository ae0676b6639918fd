"""What the tasks for Hugging Face's processors share.

Processors have no common way to say what they do, so each is asked by trial, on made-up clips.
"""
