"""The sampler's tuning constants. None affects what the chains converge to, only how soon.

benchmarks/ablation.py switches each off in turn. A sweep of plain moves is n of them.
"""

# After an abrupt change
BURN_IN = 16  # samples that are dropped; bridges need that many to share the chains out among the modes
BURN_IN_SWEEPS = 6  # of plain moves in those, as in NetKet. Under a tight constraint, runs alone settle too slowly
SURPRISE = 5  # a step of the parameters this many times the usual one is abrupt
RENEWAL = 0.25  # so is a step of this share of their length, even in a series of such jumps
STRIDE_FADING = 0.8  # of the usual step in a batch, so that one long step does not hide the next for long
LEAP = 1  # so is a mean change of log ρ this large at the scouts, which a step of training stays below
PATIENCE = 4  # rounds in which a new fit may fail to improve before the search begins
SEARCH_ROUNDS = 10  # of a sweep each: a climb of every explorer, and time for bridges to be measured

# The fit
RIDGE = 0.05  # holds what the scouts do not determine, which is nearly everything when a few sharp modes have them
FIT_STEPS = 5  # in a round; the next goes on from there. More would follow the noise in its few hundred configurations
OUTLIER = 0.5, 2.0  # a and b: where |log κ| > a + b × the fit's error, weights fall. No quadratic follows a node

# Explorers
EXPLORERS = 32  # with 16 moves each, they cost a third of a batch of 1,024 samples and its burn-in
EXPLORING = 16  # their moves for a batch, beside a sample's plain ones. With fewer, a growing hole is found late
CLIMB = 3, 6  # sweeps, the least and the most. If all ended at once, no explorer would have a slope to show a leap
TILT = 3  # climbers sample ρ κ^TILT. Without the tilt they find only the modes that φ has

# Holes. The harm of a configuration is its share of the target, times the runs that a chain needs to leave it.
HIGH = 3  # a log κ that marks a hole, beyond the fit's own error. Trained states seldom pass it
DWELL = 7  # the largest log κ that counts in a harm. A summit above it is listed whatever its own weight
WORTH = 1e-3  # the least harm for which a summit is listed
FULL_HARM = 2  # the peaks' harm at which a sample takes a whole sweep of plain moves, and a bridge
FULL_WEIGHT = 0.08  # the share of scouts in holes that does the same. Frustrated states have about a tenth of that
NEED_FADING = 0.7  # in a round. Holes are sighted rarely, and one that was there has seldom gone

# Peaks
PLACES = 64  # enough for a few orbits of a small lattice's symmetry group
RADII = 0.1, 1, 3, 9, 27  # mean flips in a draw; one is near the width of any mode

# Rates
SCOUT_SHARE = 1 / 8  # of a sample's plain moves, that scouts make in a round; without them scouts enter no hole
PROGRESS = 0.7  # accepted sweeps in a sample, for which runs are repeated

# The length of a run
END_CORRELATION = 0.2  # the correlation that a run may leave between its two ends
LOW_ACCEPTANCE = 0.25  # below this, runs shorten so that κ changes less along them
MOST_SWEEPS = 16  # more would cost as much as NetKet's moves on a cheap network, where φ does not mix either
