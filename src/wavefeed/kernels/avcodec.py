"""The loop that sends packets to an FFmpeg decoder, and collects its frames."""

import numpy as np
from numpy.typing import NDArray

from wavefeed.kernels.compiling import compiled
from wavefeed.kernels.native import float_pointer, invoke

Integers = NDArray[np.int64]

# Fields of AVPacket and AVFrame, as indexes of 8-byte words. The caller has checked the library's version.
_PACKET_DATA = 3
_PACKET_SIZE = 4  # in the lower half. The upper is the stream's index, which a decoder does not read.
_FRAME_SAMPLES_AND_FORMAT = 14
_PLANAR_FLOAT = 8
_NEEDS_INPUT = (-11, -35)  # EAGAIN on Linux and on macOS
_FAILED = -1


@compiled
def packets(
    send: int,
    receive: int,
    context: int,
    packet: Integers,
    frame: Integers,
    data: NDArray[np.uint8],
    starts: Integers,
    sizes: Integers,
    out: NDArray[np.float32],
) -> int:
    """Decode into `out`, shaped (channels, samples). Return the count of samples, or -1 for an error or too many.

    `packet` and `frame` are the memory of an AVPacket and an AVFrame. A frame begins with its channels' addresses.
    """
    done = 0
    for index in range(len(sizes)):
        packet[_PACKET_DATA] = np.int64(data.ctypes.data) + starts[index]
        packet[_PACKET_SIZE] = sizes[index]
        if invoke(send, (context, np.int64(packet.ctypes.data))):
            return _FAILED
        while True:
            status = invoke(receive, (context, np.int64(frame.ctypes.data)))
            if status in _NEEDS_INPUT:
                break
            count = frame[_FRAME_SAMPLES_AND_FORMAT] & 0xFFFF_FFFF
            if status or frame[_FRAME_SAMPLES_AND_FORMAT] >> 32 != _PLANAR_FLOAT or done + count > out.shape[1]:
                return _FAILED
            for channel in range(len(out)):
                if not frame[channel]:
                    return _FAILED
                source = float_pointer(frame[channel])
                target = out[channel, done : done + count]
                for n in range(count):
                    target[n] = source[n]
            done += count
    return done
