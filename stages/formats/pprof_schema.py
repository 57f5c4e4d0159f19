"""pprof's profile.proto, with bytes for strings. It is small and frozen, and no well-kept package ships it."""

from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

# Fields are numbered from 1. Each is an int64 unless it says otherwise, and `[]` marks a repeated one.
_MESSAGES = {
    "ValueType": "type unit",
    "Label": "key str num num_unit",
    "Sample": "location_id:uint64[] value:int64[] label:Label[]",
    "Mapping": "id:uint64 memory_start:uint64 memory_limit:uint64 file_offset:uint64 filename build_id "
    "has_functions:bool has_filenames:bool has_line_numbers:bool has_inline_frames:bool",
    "Line": "function_id:uint64 line column",
    "Location": "id:uint64 mapping_id:uint64 address:uint64 line:Line[] is_folded:bool",
    "Function": "id:uint64 name system_name filename start_line",
    "Profile": "sample_type:ValueType[] sample:Sample[] mapping:Mapping[] location:Location[] function:Function[] "
    "string_table:bytes[] drop_frames keep_frames time_nanos duration_nanos period_type:ValueType period "
    "comment:int64[] default_sample_type",
}


def _profile_class() -> Any:
    file = FileDescriptorProto(name="profile.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, declared in enumerate(fields.split(), 1):
            field_name, _, spelling = declared.partition(":")
            kind = spelling.removesuffix("[]") or "int64"
            field = message.field.add(name=field_name, number=number)
            field.label = field.LABEL_REPEATED if spelling.endswith("[]") else field.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = FieldDescriptorProto.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Profile"))


Pprof = _profile_class()
