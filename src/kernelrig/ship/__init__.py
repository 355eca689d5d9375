"""Writing tuned winners as bundles, Python modules, wheels and C sources."""

from kernelrig.ship.bundling import Served
from kernelrig.ship.outputs import Shipment, ship

__all__ = ["Served", "Shipment", "ship"]
