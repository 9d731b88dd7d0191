"""Policies, as compositions of an estimator, an arm rule and a key-term selector."""
