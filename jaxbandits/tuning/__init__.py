"""Gradients of regret, and descent on a policy's parameters."""

from jaxbandits.tuning.outcome import load_policy as load_policy  # saved study files name it here
