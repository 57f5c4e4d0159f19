"""Runs a line program, and writes the one that `symbolic` should see instead.

- Sequences of discarded code are dropped. Linkers leave them at address 0 and upwards, on top of live code.
- Each symbol begins with a row. `symbolic` drops the inlined calls of code that has none, as a function's cold part
  may. Such a row has no file or line, since the row that reaches into it is another function's.
- A row that repeats the file and line of the one before is dropped, which saves much time and memory.
"""

from contextlib import suppress
from typing import Any

_EXTENDED, _COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE = range(5)
_CONST_ADD_PC, _FIXED_ADVANCE_PC = 8, 9
_END_SEQUENCE, _SET_ADDRESS = 1, 2  # extended opcodes
_ALL_BITS, _LOW_32_BITS = 2**64 - 1, 2**32 - 1
_NO_FILE = 2**28 - 1
_MOST_PADDING = 128  # between two functions


class LineRewriter:
    def __init__(self, edges: Any, is_symbol: Any, lowest: int, address_size: int) -> None:
        """`edges` ascend from 0, and `is_symbol` tells whether a symbol lies from each to the next.

        `lowest` is the lowest address of any code.
        """
        self._edges, self._is_symbol, self._edge_count = edges, is_symbol, len(edges)
        self._lowest, self._address_size = lowest, address_size
        self._tombstone = 2**64 - 2 if address_size == 8 else 2**32 - 2
        self._address = self._file = self._line = self._held_address = self._held_file = self._held_line = 0
        self._is_open = self._is_discarded = False

    def rewrite(self, program: Any, step: int, line_base: int, line_range: int, operands: bytes) -> bytearray:
        """The header gives the other arguments. The result needs a `step` (minimum instruction length) of 1.

        Afterwards, `sequences` has the first and last address of each live one, and where it lies in `program`.
        `discarded_end` is the highest address that a discarded one claims.
        """
        self._program, self._at, self._output = program, 0, bytearray()
        self.sequences: list[tuple[int, int, int, int]] = []
        self.discarded_end = self._last_discarded_end = 0
        self._reset()
        with suppress(IndexError):  # the rows before the damage are kept
            self._run(len(program), step, line_base & _LOW_32_BITS, line_range, operands)
        self._is_skipping = True
        self._end_sequence()
        return self._output

    def without_lines(self, start: int, end: int) -> bytearray:
        """A sequence with one row, which has no file or line."""
        self._output = bytearray()
        self._write_start(start)
        self._write_row(start, _NO_FILE, 0)
        self._write_end(end)
        return self._output

    def _run(self, end: int, step: int, line_base: int, line_range: int, operands: bytes) -> int:
        first_special = len(operands) + 1
        while self._at < end:
            opcode = self._byte()
            if opcode >= first_special:
                self._advance((opcode - first_special) // line_range * step)
                self._line = (self._line + line_base + (opcode - first_special) % line_range) & _LOW_32_BITS
                self._add_row()
            elif opcode == _EXTENDED:
                self._run_extended()
            elif opcode == _COPY:
                self._add_row()
            elif opcode == _ADVANCE_PC:
                self._advance((self._number(False) * step) & _ALL_BITS)
            elif opcode == _ADVANCE_LINE:
                self._line = (self._line + self._number(True)) & _LOW_32_BITS
            elif opcode == _SET_FILE:
                self._file = self._number(False)
            elif opcode == _CONST_ADD_PC:
                self._advance((255 - first_special) // line_range * step)
            elif opcode == _FIXED_ADVANCE_PC:
                self._advance(self._fixed(2))
            else:
                for _ in range(operands[opcode - 1]):
                    self._number(False)
        return 0

    def _run_extended(self) -> int:
        size = self._number(False) & _LOW_32_BITS
        end, opcode = self._at + size, self._byte()
        if opcode == _END_SEQUENCE:
            self._end_sequence()
        elif opcode == _SET_ADDRESS:
            self._address = self._fixed(self._address_size)
            self._is_tombstoned = self._address >= self._tombstone
            self._is_skipping = not self._lowest <= self._address < self._tombstone
            # gold gives the later rows of discarded code their offsets, which pass for addresses.
            self._is_discarded = self._is_discarded or (self._is_skipping and not self._is_open)
        self._at = end
        return 0

    def _reset(self) -> int:
        self._address, self._file, self._line, self._sequence_at = 0, 1, 1, self._at
        self._is_open = self._is_discarded = self._is_tombstoned = False
        self._is_skipping = True  # until an address is set
        return 0

    def _advance(self, distance: int) -> int:
        self._address = (self._address + distance) & _ALL_BITS
        return 0

    def _add_row(self) -> int:
        """A row is held back until the next address is known: of several at one address, the last counts."""
        least = self._held_address if self._is_open else self._lowest
        if self._is_skipping or self._is_discarded or not least <= self._address < self._tombstone:
            return 0
        if not self._is_open:
            self._open_sequence()
        elif self._address > self._held_address:
            self._write_held_row(self._address)
        self._held_address, self._held_file, self._held_line = self._address, self._file, self._line
        return 0

    def _open_sequence(self) -> int:
        self._edge, above = 0, self._edge_count
        while above - self._edge > 1:
            middle = (self._edge + above) >> 1
            if self._edges[middle] <= self._address:
                self._edge = middle
            else:
                above = middle
        start = self._edges[self._edge] if self._is_symbol[self._edge] else self._address
        self._begins_at_an_edge, self._output_at = self._edges[self._edge] == self._address, len(self._output)
        self._write_start(start)
        self._first, self._is_open, self._needs_row = self._address, True, True
        if start < self._address:
            self._write_row(start, _NO_FILE, 0)
        return 0

    def _end_sequence(self) -> int:
        if self._is_open:
            is_sound = not self._is_skipping and self._address >= self._held_address
            end = self._address if is_sound else self._held_address + 1
            if end > self._held_address:
                self._write_held_row(end)
            self._write_end(end)
            # Each function of a discarded section may have a sequence, which gold puts at its offset there.
            follows_discarded = 0 < self._last_discarded_end <= self._first < self._last_discarded_end + _MOST_PADDING
            if follows_discarded and not (self._begins_at_an_edge and self._edges[self._edge] == end):
                self._is_discarded = True
                del self._output[self._output_at :]
            else:
                self.sequences.append((self._first, end, self._sequence_at, self._at))
        if self._is_discarded and not self._is_tombstoned:
            self._last_discarded_end = self._address
            self.discarded_end = max(self.discarded_end, self._address)
        return self._reset()

    def _write_held_row(self, end: int) -> int:
        if self._needs_row or self._held_line != self._written_line or self._held_file != self._written_file:
            self._write_row(self._held_address, self._held_file, self._held_line)
        self._needs_row = not self._is_symbol[self._edge]  # where no symbol lies, any row may begin a function
        while self._edge + 1 < self._edge_count and self._edges[self._edge + 1] <= end:
            self._edge += 1
            self._needs_row = True
            if self._is_symbol[self._edge] and self._edges[self._edge] < end:
                self._write_row(self._edges[self._edge], _NO_FILE, 0)
        return 0

    def _write_start(self, address: int) -> int:
        self._write_extended(_SET_ADDRESS, self._address_size)
        for place in range(self._address_size):
            self._output.append(address >> 8 * place & 0xFF)
        self._written_address, self._written_file, self._written_line = address, 1, 1
        return 0

    def _write_end(self, address: int) -> int:
        self._write_advance(address)
        return self._write_extended(_END_SEQUENCE, 0)

    def _write_row(self, address: int, file: int, line: int) -> int:
        self._write_advance(address)
        if file != self._written_file:
            self._output.append(_SET_FILE)
            self._write_number(file)
        self._output.append(_ADVANCE_LINE)
        difference: int = line
        difference -= self._written_line
        while not -0x40 <= difference < 0x40:
            self._output.append(difference & 0x7F | 0x80)
            difference >>= 7
        self._output.append(difference & 0x7F)
        self._output.append(_COPY)
        self._written_file, self._written_line = file, line
        return 0

    def _write_advance(self, address: int) -> int:
        self._output.append(_ADVANCE_PC)
        self._write_number((address - self._written_address) & _ALL_BITS)
        self._written_address = address
        return 0

    def _write_extended(self, opcode: int, operand_size: int) -> int:
        self._output.append(_EXTENDED)
        self._output.append(operand_size + 1)
        self._output.append(opcode)
        return 0

    def _write_number(self, number: int) -> int:
        while number >= 0x80:
            self._output.append(number & 0x7F | 0x80)
            number >>= 7
        self._output.append(number)
        return 0

    def _byte(self) -> int:
        self._at += 1
        byte: int = self._program[self._at - 1]
        return byte

    def _fixed(self, size: int) -> int:
        value = 0
        for place in range(size):
            value |= self._byte() << 8 * place
        return value

    def _number(self, is_signed: bool) -> int:
        """LEB128. A negative number comes in two's complement."""
        value, shift, byte = 0, 0, 0x80
        while byte >= 0x80:
            byte = self._byte()
            if shift < 64:
                value |= ((byte & 0x7F) << shift) & _ALL_BITS
                shift += 7
        if is_signed and byte & 0x40 and shift < 64:
            value |= (_ALL_BITS << shift) & _ALL_BITS
        return value
