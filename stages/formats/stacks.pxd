cimport cython
ctypedef unsigned long long u64
from stages.otlp.dictionary cimport Dictionary
from stages.otlp.mappings cimport Attributes
from stages.samples.attributes cimport Texts
from stages.wire.reader cimport Reader
from stages.wire.writer cimport Writer
from symbolizer.common.arrays cimport Numbers

cdef u64 _STACK, _TIMESTAMPS, _LOCATIONS, _MAPPING, _ADDRESS, _LINES, _ATTRIBUTES, _FUNCTION, _LINE, _COLUMN
cdef u64 _SIGN, _LOW_32_BITS, _LONGEST_IN_KEY

@cython.final
cdef class Stacks:
    cdef readonly Texts texts
    cdef readonly list files
    cdef Dictionary _dictionary
    cdef object _seen, _position_of
    cdef Numbers _functions, _positions, _depths
    cdef Writer _stack_key, _location_key, _function_key, _labels_key, _indices
    cdef u64 _values_tag, _link_tag, _attributes_tag
    cdef list _file_numbers, _stacks
    cdef dict _traits, _locations, _numbers
    @cython.locals(frames=u64)
    cpdef u64 frames_in(self, list samples) except? 0xFFFFFFFF
    @cython.locals(by_labels=dict, totals=dict)
    cpdef int add_up(self, list samples, object totals_for) except -1
    @cython.locals(stack=u64, link=u64, events=u64, weight=object)
    cdef tuple _read_sample(self, Reader sample)
    cdef u64 _depth(self, u64 index) except? 0xFFFFFFFF
    cdef bytes _stack(self, u64 index)
    @cython.locals(position=object)
    cdef u64 _position(self, u64 index) except? 0xFFFFFFFF
    @cython.locals(mapping=u64, address=u64)
    cdef bytes _key_of(self, Reader location)
    @cython.locals(function=u64, number=u64, column=u64)
    cdef int _add_line_to_key(self, Reader line) except -1
    cdef object _traits_of(self, bytes indices)
    cdef u64 _function(self, u64 index) except? 0xFFFFFFFF
    @cython.locals(name=u64, system_name=u64, file=u64, start_line=u64, number=object)
    cdef u64 _number_of(self, u64 index) except? 0xFFFFFFFF
    cdef int _add_to_key(self, u64 index) except -1

@cython.locals(positions=Reader, parts=list)
cpdef bytes respell(bytes stack, list spellings, bint outermost_first)

@cython.locals(value=object)
cdef object _signed(u64 number)
