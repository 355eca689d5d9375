"""The tuned kernel in a compiled torch model. `run.sh` builds and installs `norms` first."""

import norms
import torch

HIDDEN = 4096

norms.register_torch("norms")


class Block(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.rand(HIDDEN))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + torch.ops.norms.rmsnorm(x, self.weight)


block = Block().to("cuda", torch.bfloat16)
model = torch.compile(block, fullgraph=True, dynamic=True)
with torch.no_grad():
    for rows in (7, 300, 4096):
        x = torch.randn(rows, HIDDEN, device="cuda", dtype=torch.bfloat16)
        expected = x + torch.nn.functional.rms_norm(x, (HIDDEN,), block.weight, 1e-6)
        torch.testing.assert_close(model(x), expected, atol=0.05, rtol=0.02)
        print(f"{rows} rows: {norms.rmsnorm.explain(x, block.weight)}")
