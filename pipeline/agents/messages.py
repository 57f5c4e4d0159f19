"""The messages of `parca.debuginfo.v1alpha1.DebuginfoService`, with only the fields that we use."""

from stages.otlp.schema import declare

SERVICE = "/parca.debuginfo.v1alpha1.DebuginfoService/"
DEBUG_FILE, EXECUTABLE = 0, 1  # the other types are sources and source maps
ANY_ID, GNU_ID, HTLHASH, GO_ID = range(4)
GRPC_STRATEGY = 1

_BUILD_ID, _UPLOAD_ID = ("build_id", 1, "bytes"), ("upload_id", 2, "bytes")

ShouldRequest = declare("ParcaShould", [_BUILD_ID, ("type", 4, "int64"), ("id_type", 5, "int64"), ("force", 3, "bool")])
ShouldResponse = declare("ParcaShouldResponse", [("should_upload", 1, "bool"), ("reason", 2, "bytes")])
InitiateRequest = declare(
    "ParcaInitiate",
    [_BUILD_ID, ("size", 2, "int64"), ("force", 4, "bool"), ("type", 5, "int64"), ("id_type", 6, "int64")],
)
Instructions = declare("ParcaInstructions", [_BUILD_ID, _UPLOAD_ID, ("strategy", 3, "int64"), ("type", 5, "int64")])
InitiateResponse = declare("ParcaInitiateResponse", [("instructions", 1, "ParcaInstructions")])
UploadInfo = declare("ParcaUploadInfo", [_BUILD_ID, _UPLOAD_ID])  # MarkUploadFinished's request has this shape too
UploadRequest = declare("ParcaUpload", [("info", 1, "ParcaUploadInfo"), ("chunk", 2, "bytes")])
UploadResponse = declare("ParcaUploadResponse", [_BUILD_ID, ("size", 2, "uint64")])
FinishResponse = declare("ParcaFinishResponse", [])
