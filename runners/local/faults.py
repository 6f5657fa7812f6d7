"""Telling a full memory from a broken GPU and from one bad request."""

import gc

import torch

from seerdb.core.errors import RequestError, SeerdbError, described, first_line

OUT_OF_MEMORY = "out of memory on a single request; lower max_pixels or max_tokens"


def is_out_of_memory(error: Exception) -> bool:
    said = any(sign in str(error) for sign in ("out of memory", "can't allocate memory", "ALLOC_FAILED"))
    return said or isinstance(error, (torch.OutOfMemoryError, MemoryError))


def reason_for(error: Exception) -> str:
    """What to record, should the failure turn out to be one request's. A GPU that has failed stops the run."""
    if is_out_of_memory(error):
        return OUT_OF_MEMORY
    if "CUDA error" in str(error):
        raise SeerdbError(f"The GPU failed ({first_line(error)}). Run the command again to resume.") from None
    return str(error) if isinstance(error, RequestError) else described(error)


def free_memory() -> None:
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
