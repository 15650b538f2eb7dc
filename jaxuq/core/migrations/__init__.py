"""The one place that knows earlier formats. It turns what they stored into today's records.

Format 1 is version 0.1, and format 2 is version 0.2. tests/saved_models holds files of both.
"""

FORMAT = 3
# Versions that give the results of an earlier one, so that its comparisons still count.
SAME_RESULTS_AS = {"0.3.0": "0.2.0"}
# The methods that have changed since then, with whether they are for text.
CHANGED_METHODS = {("hybrid", True), ("ensemble", False)}
