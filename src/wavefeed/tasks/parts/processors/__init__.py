"""The code that `Chat` and `Processor` share.

Processors have no common way to describe what they do, so we find out by running each on synthetic clips.
"""
