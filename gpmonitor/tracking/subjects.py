"""The `subject` of each `monitor_error` alert.

The values are stored in journals as part of an alert's identity. After a change to one, an open
alert with the old value would never resolve.
"""

ATTACHING = "attaching"
AUTO_SWITCH = "auto_switch"
CALLBACK_PREFIX = "notify callable "  # followed by the callback's position, from 1
CLOSING = "closing"
CLOSING_JOURNAL = "closing the journal"
CONTROL_TRIALS = "control_trials"
DELIVERY = "delivery"
HOST_VERSION = "host version"
LABELS = "labels"
MODEL = "model"
OBSERVED_METRICS = "observe metrics"
OPTIONS = "options"
ORIGINAL_HOST = "original host"
PREVIOUS_MODEL = "previous model"
REPAIR = "repair"
STEP = "step"
STOP_ON = "stop_on"
TRIAL = "trial"
