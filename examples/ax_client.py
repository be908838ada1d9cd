"""Ax: watch the client, then use it as before."""

from ax.api.client import Client
from ax.api.configs import RangeParameterConfig

import gpmonitor

client = Client(random_seed=0)
client.configure_experiment(
    name="coating",
    parameters=[
        RangeParameterConfig("cure_time", (1.0, 10.0), "float"),
        RangeParameterConfig("hardener", (0.0, 0.5), "float"),
    ],
)
client.configure_optimization(objective="hardness")
monitor = gpmonitor.watch(client)

for _ in range(12):
    for index, point in client.get_next_trials(max_trials=1).items():
        hardness = 80 - (point["cure_time"] - 6) ** 2 - 200 * (point["hardener"] - 0.2) ** 2
        client.complete_trial(index, raw_data={"hardness": hardness})

print(monitor.history()[["step", "source", "loo_r2", "forecast_z", "verdict"]])
