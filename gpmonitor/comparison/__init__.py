"""`compare`: would another kernel, transform or noise model predict these results better?"""

from gpmonitor.comparison.compare import compare
from gpmonitor.comparison.result import Comparison

__all__ = ["Comparison", "compare"]
