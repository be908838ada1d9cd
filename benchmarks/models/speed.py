"""CPU seconds of `diagnose(refit=True)` and `compare`, in 6 dimensions.

python -m benchmarks.models.speed [sizes]
"""

import sys
import time
import warnings
from functools import partial

import gpmonitor
from benchmarks.alerts.functions import HELD_OUT
from benchmarks.models.cases import Case, Sample, make_fixed_function


def main(sizes):
    print("results | refit=True | compare")
    for size in sizes:
        case = Case("smooth", 6, size, make_fixed_function(HELD_OUT["hartmann6"]), 0.05)
        model, seconds = Sample.from_case("speed", case, 0).fit_default_model(), []
        gpmonitor.diagnose(model)  # pays for the imports
        for call in (partial(gpmonitor.diagnose, refit=True), gpmonitor.compare):
            start_time = time.process_time()
            call(model)
            seconds.append(f"{time.process_time() - start_time:.1f}")
        print(size, *seconds, sep=" | ", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main([int(size) for size in sys.argv[1:]] or [30, 100, 300, 1000])
