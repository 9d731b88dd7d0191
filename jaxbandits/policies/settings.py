"""The settings that the policies of several papers share. Each policy states its own default."""

from typing import Annotated

from jaxbandits.core.settings import NOT_NEGATIVE, POSITIVE, Number, Setting, refit_period, whole, word_or

Exploration = Annotated[float, Setting(NOT_NEGATIVE, "α, the width of the confidence set")]
Regularization = Annotated[float, Setting(POSITIVE, "λ, the ridge")]
Discount = Annotated[
    float | None, Setting(Number(0, 1, above=True), "γ: an answer of age a has the weight γᵃ; by default 1")
]
NormBound = Annotated[float, Setting(POSITIVE, "The bound on ‖θ*‖")]
RefitEvery = Annotated[
    int | str, Setting(refit_period, "Rounds between full fits, or doubling; 1 is the literal algorithm")
]
NewtonSteps = Annotated[
    int | str,
    Setting(word_or("auto", whole(1, 100)), "Newton steps in a full fit; auto adds more until it converges"),
]
