cimport cython
ctypedef unsigned long long u64

cdef u64 _EXTENDED, _COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _CONST_ADD_PC, _FIXED_ADVANCE_PC
cdef u64 _END_SEQUENCE, _SET_ADDRESS, _ALL_BITS, _LOW_32_BITS, _NO_FILE, _MOST_PADDING

@cython.final
cdef class LineRewriter:
    cdef readonly list sequences
    cdef readonly u64 discarded_end
    cdef const u64[::1] _edges
    cdef const unsigned char[::1] _is_symbol, _program
    cdef bytearray _output
    cdef u64 _edge, _edge_count, _lowest, _address_size, _tombstone, _at, _sequence_at, _first
    cdef u64 _address, _file, _line, _held_address, _held_file, _held_line
    cdef u64 _written_address, _written_file, _written_line, _output_at, _last_discarded_end
    cdef bint _is_open, _is_discarded, _is_tombstoned, _is_skipping, _needs_row, _begins_at_an_edge
    @cython.locals(first_special=u64, opcode=u64)
    cdef int _run(self, u64 end, u64 step, u64 line_base, u64 line_range, bytes operands) except -1
    @cython.locals(size=u64, end=u64, opcode=u64)
    cdef int _run_extended(self) except -1
    cdef inline int _reset(self) except -1
    cdef inline int _advance(self, u64 distance) except -1
    @cython.locals(least=u64)
    cdef inline int _add_row(self) except -1
    @cython.locals(above=u64, middle=u64, start=u64)
    cdef int _open_sequence(self) except -1
    @cython.locals(end=u64)
    cdef int _end_sequence(self) except -1
    cdef int _write_held_row(self, u64 end) except -1
    @cython.locals(place=u64)
    cdef int _write_start(self, u64 address) except -1
    cdef int _write_end(self, u64 address) except -1
    @cython.locals(difference=cython.longlong)
    cdef int _write_row(self, u64 address, u64 file, u64 line) except -1
    cdef inline int _write_advance(self, u64 address) except -1
    cdef int _write_extended(self, u64 opcode, u64 operand_size) except -1
    cdef inline int _write_number(self, u64 number) except -1
    @cython.locals(byte=u64)
    cdef inline u64 _byte(self) except? 0xFFFFFFFF
    @cython.locals(value=u64, place=u64)
    cdef u64 _fixed(self, u64 size) except? 0xFFFFFFFF
    @cython.locals(value=u64, shift=u64, byte=u64)
    cdef inline u64 _number(self, bint is_signed) except? 0xFFFFFFFF
