"""Which row of a plan serves an id, a buyer or a member. Any other row gives the same answer, slower."""

import re
from binascii import crc_hqx

MASK = 2**64 - 1


def row_of_id(business_id: bytes, rows: int) -> int:
    """For a value or counter: a decimal id modulo the rows, or else its CRC16 (XMODEM)."""
    is_decimal = re.fullmatch(rb"-?[0-9]+", business_id)
    return (int(business_id) if is_decimal else crc_hqx(business_id, 0)) % rows


def row_of_member(name: bytes, rows: int) -> int:
    """For a stock or leaderboard: jump consistent hash of the name's 64-bit FNV-1a."""
    state = 0xCBF29CE484222325
    for byte in name:
        state = (state ^ byte) * 0x100000001B3 & MASK
    row = jump = 0
    while jump < rows:
        row = jump
        state = (state * 2862933555777941757 + 1) & MASK
        jump = int((row + 1) * (2**31 / ((state >> 33) + 1)))
    return row
