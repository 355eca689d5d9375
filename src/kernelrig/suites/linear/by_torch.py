"""The reference of both ops in torch, and the fastest calls that torch has for them."""

from typing import Any


def expected(
    x: Any, w: Any, bias: Any, ACTIVATION: str, x_scale: Any = None, w_scale: Any = None
) -> Any:
    """TF32 cannot blur this even where it is allowed: it holds all the narrow types exactly."""
    y = x.double() @ w.double().T if x.itemsize == 4 else x.float() @ w.float().T
    if x_scale is not None:
        y.mul_(x_scale[:, None]).mul_(w_scale)
    return activated(y if bias is None else y.add_(bias), ACTIVATION)


def linear(x: Any, w: Any, bias: Any, ACTIVATION: str) -> Any:
    import torch

    # cuBLASLt fuses these two, after a bias. On a CPU, this call has the other form of gelu.
    if bias is not None and ACTIVATION in ("relu", "gelu") and x.device.type != "cpu":
        return torch._addmm_activation(bias, x, w.T, use_gelu=ACTIVATION == "gelu")
    return activated(torch.nn.functional.linear(x, w, bias), ACTIVATION)


def scaled_linear(
    x: Any, w: Any, x_scale: Any, w_scale: Any, bias: Any, T: str, ACTIVATION: str
) -> Any:
    """`torch._scaled_mm`; or where that does not serve, a product of the dequantized operands."""
    import torch

    dtype = getattr(torch, T)
    by_tensor = all(len(scale) == 1 or scale.stride() == (0,) for scale in (x_scale, w_scale))
    if not (_has_fp8_units(x.device) and _is_aligned(x, w) and (by_tensor or T == "bfloat16")):
        x, w = (x.float() * x_scale[:, None]).to(dtype), (w.float() * w_scale[:, None]).to(dtype)
        return linear(x, w, bias, ACTIVATION)
    if by_tensor:
        scales = x_scale[0], w_scale[0]
    else:
        scales = x_scale.contiguous()[:, None], w_scale.contiguous()[None]
    return activated(torch._scaled_mm(x, w.T, *scales, bias=bias, out_dtype=dtype), ACTIVATION)


def _has_fp8_units(device: Any) -> bool:
    """Whether torch multiplies float8_e4m3fn there. AMD's gfx942 has another format."""
    import torch

    is_nvidia = device.type == "cuda" and not torch.version.hip
    return is_nvidia and bool(torch.cuda.get_device_capability(device) >= (8, 9))


def _is_aligned(x: Any, w: Any) -> bool:
    """Rows along k, made of whole pieces of 16 bytes, and a multiple of 16 columns in y."""
    sizes = *w.shape, x.stride(0), w.stride(0)
    is_whole = all(size > 0 and size % 16 == 0 for size in sizes)
    return is_whole and len(x) > 0 and x.stride(1) == w.stride(1) == 1


def activated(y: Any, activation: str) -> Any:
    from torch.nn import functional

    match activation:
        case "relu":
            return y.relu_()
        case "gelu":
            return functional.gelu(y, approximate="tanh")
        case "silu":
            return functional.silu(y, inplace=True)
    return y
