"""The formats that FFmpeg reads for us, through PyAV. `containers.py` is the way in."""
