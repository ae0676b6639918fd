"""FFmpeg's decoders, for packets from a container that we parse ourselves.

A kernel calls the library directly. Decoders are cached and reset, because opening one can cost as much as decoding a
second of audio. Direct calls depend on the layout of FFmpeg's structures. For a version that is not listed here, and
while the kernel compiles, PyAV runs the same decoder packet by packet and gives the same samples.
"""

import ctypes
import threading
import weakref
from contextlib import suppress
from functools import cache, lru_cache
from importlib import import_module

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.decoders.packets import Packets
from wavefeed.audio.samples import Samples
from wavefeed.kernels.kernel import Arguments, Unavailable, call

_KNOWN_VERSIONS = {(62, 60)}  # of libavcodec and libavutil
_MAX_CHANNELS = 8  # an AVFrame holds the addresses of up to this many channels inline
_CACHED_DECODERS = 8
_PADDING = 64  # bytes that FFmpeg may read past the end of a header
_AUDIO = 1
_RETURN_POINTERS = (
    *("avcodec_find_decoder_by_name", "avcodec_alloc_context3", "avcodec_parameters_alloc"),
    *("av_mallocz", "av_packet_alloc", "av_frame_alloc"),
)
_threads = threading.local()


@cache
def libraries() -> ctypes.CDLL:
    """Return a handle to all libraries that PyAV links, by loading one of PyAV's extension modules."""
    library = ctypes.CDLL(import_module("av.codec.codec").__file__)
    for name in _RETURN_POINTERS:
        getattr(library, name).restype = _Pointer
    return library


@cache
def versions() -> tuple[int, int]:
    """Return the major versions of libavcodec and libavutil."""
    return libraries().avcodec_version() >> 16, libraries().avutil_version() >> 16


def decode(codec: str, header: bytes, packets: Packets, channels: int, count: int) -> Samples | None:
    """Decode packets with a new or reset decoder. Return (samples, channels), or None unless `count` samples result."""
    if versions() in _KNOWN_VERSIONS and channels <= _MAX_CHANNELS:
        with suppress(Unavailable):
            return _by_kernel(codec, header, packets, channels, count)
    return _by_pyav(codec, header, packets, channels, count)


def _by_kernel(codec: str, header: bytes, packets: Packets, channels: int, count: int) -> Samples | None:
    if not hasattr(_threads, "decoder"):
        _threads.decoder = lru_cache(_CACHED_DECODERS)(_Decoder)
    decoder = _threads.decoder(codec, header, channels)
    if not decoder.is_open:
        return None
    libraries().avcodec_flush_buffers(decoder.context)
    out = np.empty((channels, count), np.float32)
    done = call("avcodec.packets", decoder.arguments, Arguments(*packets, out), wait=False)
    if done != count:
        _threads.decoder.cache_clear()  # an error may leave state behind that a reset does not clear
        return None
    return out.T


def _by_pyav(codec: str, header: bytes, packets: Packets, channels: int, count: int) -> Samples | None:
    import av

    context = av.CodecContext.create(codec, "r")
    context.extradata = header or None
    queue = av.AudioFifo()
    try:
        for packet in packets.as_bytes():
            for frame in context.decode(av.Packet(packet)):
                queue.write(frame)
    except (av.FFmpegError, ValueError):  # the queue raises ValueError if the channels change
        return None
    if queue.samples != count:
        return None
    samples: Samples = queue.read().to_ndarray() if count else np.zeros((channels, 0), np.float32)
    return samples.T if len(samples) == channels else None


class _Pointer(ctypes.c_void_p):
    """A void pointer. ctypes does not convert a subclass to an int, so it can be passed on unchanged."""

    def words(self, count: int) -> NDArray[np.int64]:
        """Return a view of the first `count` 8-byte words at this address."""
        if not self.value:
            raise MemoryError
        return np.ctypeslib.as_array(ctypes.cast(self, ctypes.POINTER(ctypes.c_int64)), (count,))


class _Decoder:
    """An open AVCodecContext, with a reusable packet and frame. `channels` is only a part of the cache key."""

    def __init__(self, name: str, header: bytes, channels: int) -> None:
        library = libraries()
        codec = library.avcodec_find_decoder_by_name(name.encode())
        if not codec:
            raise Unavailable
        self.context = library.avcodec_alloc_context3(codec)
        packet, frame = library.av_packet_alloc(), library.av_frame_alloc()
        weakref.finalize(self, _free, self.context, packet, frame).atexit = False

        # AVCodec has its id at byte 20. AVCodecParameters begins with the type, the id, a tag, and the header.
        parameters = library.avcodec_parameters_alloc()
        fields = parameters.words(4)
        fields.view(np.int32)[:2] = _AUDIO, codec.words(3).view(np.int32)[5]
        if header:
            copy = library.av_mallocz(ctypes.c_size_t(len(header) + _PADDING))
            ctypes.memmove(copy, header, len(header))
            fields[2] = copy.value
            fields.view(np.int32)[6] = len(header)
        status = library.avcodec_parameters_to_context(self.context, parameters)
        library.avcodec_parameters_free(ctypes.byref(parameters))
        self.is_open = status >= 0 and library.avcodec_open2(self.context, codec, None) >= 0
        functions = (library.avcodec_send_packet, library.avcodec_receive_frame)
        addresses = [ctypes.cast(function, ctypes.c_void_p).value for function in functions]
        self.arguments = Arguments(*addresses, self.context.value, packet.words(5), frame.words(15))


def _free(context: _Pointer, packet: _Pointer, frame: _Pointer) -> None:
    libraries().avcodec_free_context(ctypes.byref(context))
    libraries().av_packet_free(ctypes.byref(packet))
    libraries().av_frame_free(ctypes.byref(frame))
