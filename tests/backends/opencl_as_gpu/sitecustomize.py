"""With this folder on PYTHONPATH, OpenCL devices report what NVIDIA's runtime does for an H100.

Each runtime is also registered twice. Python runs this file as it starts, so workers see it too.
"""

import pyopencl as cl

BASE_ALIGNMENT = 512
_get_platforms, _get_sub_region = cl.get_platforms, cl.Buffer.get_sub_region


def get_sub_region(buffer, offset, nbytes):
    assert offset % BASE_ALIGNMENT == 0, "CL_MISALIGNED_SUB_BUFFER_OFFSET"
    return _get_sub_region(buffer, offset, nbytes)


cl.Device.type = cl.device_type.GPU
cl.Device.mem_base_addr_align = 8 * BASE_ALIGNMENT
cl.Device.global_mem_cache_size = 132 << 15  # 32 KiB for each SM, where the L2 has 50 MiB
cl.Device.global_mem_size = 4 << 30  # less than it has, so that a CPU can evict the cache quickly
cl.Buffer.get_sub_region = get_sub_region
cl.get_platforms = lambda: 2 * _get_platforms()
