// Which row of a plan serves an id, a buyer or a member. Any other row gives the same answer, slower.

/**
 * For a value or counter: a decimal id modulo the rows, or else its CRC16 (XMODEM).
 * @param {Buffer} id
 * @param {number} rows
 * @returns {number}
 */
export function rowOfId(id, rows) {
  const text = id.toString("latin1");
  if (/^-?[0-9]+$/.test(text)) {
    return (Number(BigInt(text) % BigInt(rows)) + rows) % rows;
  }
  let crc = 0;
  for (const byte of id) {
    crc ^= byte << 8;
    for (let bit = 0; bit < 8; bit++) {
      crc = ((crc << 1) ^ (crc & 0x8000 ? 0x1021 : 0)) & 0xffff;
    }
  }
  return crc % rows;
}

/**
 * For a stock or leaderboard: jump consistent hash of the name's 64-bit FNV-1a.
 * @param {Buffer} name
 * @param {number} rows
 * @returns {number}
 */
export function rowOfMember(name, rows) {
  let state = 0xcbf29ce484222325n;
  for (const byte of name) {
    state = BigInt.asUintN(64, (state ^ BigInt(byte)) * 0x100000001b3n);
  }
  let row = 0;
  for (let jump = 0; jump < rows; ) {
    row = jump;
    state = BigInt.asUintN(64, state * 2862933555777941757n + 1n);
    jump = Math.floor((row + 1) * (2 ** 31 / (Number(state >> 33n) + 1)));
  }
  return row;
}
