"""The formats that FFmpeg demuxes, through PyAV. `containers.py` is the entry point."""
