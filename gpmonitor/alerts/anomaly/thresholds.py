"""The detector's thresholds and priors. The reference GP's own priors are in `reference_gp`.

Suffixes give the unit: `_SD` is a multiple of the SD of the observations that are not extreme,
`_Z` a multiple of a prediction's SD, `_COUNT` a number of observations, `_LOG_ODDS` nats, and
`_DISTANCE` a Euclidean distance in the unit cube.
"""

# Data selection
MIN_COUNT = 8  # below this, only infinite values are reported
BASELINE_COUNT = 16  # before the earliest onset of a change, and before any model-based outlier
CHECKPOINT_COUNT = 6  # between hyperparameter fits, in a short campaign
CHECKPOINTS_PER_DOUBLING = 8  # fits per doubling of a long campaign's length
SAMPLE_COUNT = 80  # rows in one GP
INITIAL_COUNT = 12  # the first rows, which show the outcome's range over the whole space
RECENT_COUNT = 32  # the latest rows, which every sample includes
REPEAT_COUNT = 20  # rows of repeated settings in a sample
ONSET_WINDOW_COUNT = 16  # rows on each side of a known onset in a sample
REPEAT_DISTANCE = 1e-4  # in each input; it covers settings that were typed from an alert
EXACT_DISTANCE = 1e-9  # only such repeats show whether the objective is deterministic

# Extreme observations
GROSS_GAP_RANGES = 20.0  # a gap of this many ranges of the other values is extreme without a model
ISOLATED_GAP_RANGES = 4.0  # so is this one from BASELINE_COUNT values on, outside their tail
TAIL_LOG_RANGE_FRACTION = 1 / 3  # by which a tail extends the range of the values' logarithms
SENTINEL_DIGIT_COUNT = 2  # significant digits; a gross value with no more is a penalty or a code
CLIP_SD = 1e3  # standardized values are clipped to this, so that a penalty of 1e300 can be squared
EXTREME_Z = 4.0
MIN_EXTREME_SD = 0.7  # smaller errors do little harm and are usually kernel misfit
LARGE_EXTREME_SD = 2.5  # a smaller extreme can be the start of a change
MAX_EXTREME_FRACTION = 0.2  # of a block's rows
FOLLOW_UP_COUNT = 4  # later observations that distinguish a small outlier from a change
AGREEMENT_FRACTION = 0.25  # two extremes agree if they differ by less than this share of the error
NEIGHBOR_COUNT = 6  # whose errors show how well the GP fits near an extreme
SMOOTH_DEGREES_OF_FREEDOM = 6.0  # of the Student-t error where the function is smooth
OUTLIER_PROBABILITY = 0.003  # per trial, up to REFERENCE_COUNT
OUTLIER_ERROR_SD = 8.0  # the scale of a measurement error's normal and Cauchy components
OUTLIER_CAUCHY_PROBABILITY = 0.2
JUMP_DISTANCE = 0.3  # the probability of a jump between two trials grows linearly up to this
ADVERSE_JUMP_PROBABILITY = 0.004  # per isolated trial at REFERENCE_COUNT, in a smooth function
PLATEAU_ADVERSE_JUMP_PROBABILITY = 0.03  # added if all settings tie with others
ENCLOSED_ADVERSE_JUMP_FRACTION = 0.2  # of that probability, inside the other trials' convex hull
FAVORABLE_JUMP_PROBABILITY = 0.05  # higher, because the search seeks favorable values
FAVORABLE_JUMP_DEGREES_OF_FREEDOM = 3.0  # objectives have a best value; an adverse jump is Cauchy
MIN_BANDWIDTH_SD = 0.3  # of the density estimate of the function's values
BANDWIDTH_FRACTION = 0.5  # of each value's distance from the median
FAVORABLE_COST_RATIO = 10.0  # cost of an undetected too-good outlier, relative to a too-bad one
OUTLIER_LOG_ODDS = 0.0  # weighted by that cost
SMALL_OUTLIER_LOG_ODDS = 2.0  # the same below LARGE_EXTREME_SD, where misfit is common
SUSPECTED_OUTLIER_LOG_ODDS = -2.0

# Changes
REFERENCE_COUNT = 40  # onset priors decay after this many trials, so that their sum is finite
PRIOR_DECAY_EXPONENT = 1.5
ONSET_PROBABILITY = 0.002  # per trial and kind, up to REFERENCE_COUNT
END_PROBABILITY = 0.005  # per trial of a change
MIN_CHANGE_COUNT = {"step": 3, "ramp": 4, "noise": 4}
MIN_CHANGE_SD = 0.06  # for the lower limit of the 95% interval of an offset or of added noise
MAX_MISFIT_SD = 0.25  # that limit must also exceed the GP's median error, up to this
MISFIT_LOG_ODDS = 2.2  # in favor of the function, at MAX_MISFIT_SD
UNEXPLORED_DISTANCE = 0.5  # from the earlier trials, at which a region counts as fully new
UNEXPLORED_LOG_ODDS = 1.0  # in favor of the function, in a new region
PROGRESS_LOG_ODDS = 2.0  # more, for a favorable ramp, which is what a working search produces
PLATEAU_LOG_ODDS = 20.0  # more, if all settings tie with others
INTERVAL_INFLATION = 1.35  # a ratio; the Gaussian interval ignores the uncertain onset and fit
EXPLAINED_ERROR_RATIO = {"step": 2.0, "ramp": 2.0, "noise": 5.0}  # of an extreme to a change's size
OFFSET_PRIOR_SD = 0.8
USUAL_OFFSET_SD = 1.5  # larger offsets have a prior density that falls with their square
ADDED_NOISE_SD = (0.13, 0.37, 1.0)  # the alternatives that the screen tests
SCREEN_LOG_ODDS = -2.0  # hyperparameters are refitted only above this
SUSPECTED_CHANGE_LOG_ODDS = -2.0
CHANGE_LOG_ODDS = 1.0
NOISE_BONUS_LOG_ODDS = 1.5  # for noise against the function, whose likelihood absorbs part of it
NOISE_GAUSSIAN_WEIGHT = 0.3  # of the Gaussian log odds of noise, against the heavy-tailed ones
USUAL_NOISE_SD = 0.5  # larger errors are more often a narrow optimum
NOISE_BASELINE_COUNT = 30  # so are errors that begin after fewer rows than this
NARROW_FEATURE_EXPONENT = 5.0  # of the ratios to these two limits, in the odds of that optimum
MIN_SCATTER_COUNT = 3  # measurements of one setting on each side of an onset, for the F-test
SCATTER_P_VALUE = 0.02  # of all onsets together; it decays like their priors
MAX_SCATTER_OFFSET_RATIO = 1.5  # of the later measurements' mean error to their SD
MAX_SCATTER_ERROR_RATIO = 4.0  # of their largest error to the second largest

# Imported rows
MIN_SOURCE_OFFSET_SD = 0.2
MIN_SOURCE_COUNT = 5  # of imported rows, and of the campaign's own
INCONSISTENCY_PROBABILITY = 0.01
INCONSISTENCY_LOG_ODDS = 3.0

# Control trials
CONTROL_INTERVAL_COUNT = 10
INITIAL_CONTROL_COUNT = 3  # these come at the highest rate, to measure the baseline noise
DETERMINISTIC_CONTROL_INTERVAL_COUNT = 50
FORECAST_ERROR_Z = 2.5  # a larger forecast error restores CONTROL_INTERVAL_COUNT
MIN_FORECAST_ERROR_SD = 0.2  # if it also exceeds this
FORECAST_ERROR_COUNT = 4  # the latest rows whose forecasts are tested, which covers a batch
CONTROL_FRACTION = 1 / 8  # of all trials, unless there is a suspicion
SUSPICION_CONTROL_COUNT = 1  # above that fraction, to test a suspected change
CONFIRMATION_CONTROL_COUNT = 3  # above that fraction, after a discordant control or an outlier
OVER_BUDGET_DELAY_COUNT = 3  # added to the interval while the controls exceed that fraction
DISCORDANT_Z = 2.5
CONTROL_LOG_ODDS = 1.0  # lowers CHANGE_LOG_ODDS of noise per control, for up to 3 of them
CONTROL_LAG_COUNT = 5  # a repeat that follows the original sooner is a replicate, not a control
MIN_REPEAT_COUNT = 2  # to estimate the noise, or to call the objective deterministic
DETERMINISTIC_TOLERANCE_SD = 1e-6
DETERMINISTIC_LOG_ODDS = 1.0  # against a fault, once repeats have given identical values
