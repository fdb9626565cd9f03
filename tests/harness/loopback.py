"""Brings up the loopback interface of a new network namespace."""

import fcntl
import socket
import struct

SET_FLAGS, UP = 0x8914, 0x1

with socket.socket() as handle:
    fcntl.ioctl(handle, SET_FLAGS, struct.pack("16sh22x", b"lo", UP))
