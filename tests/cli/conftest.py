from tests.trainers.runs import corpus  # noqa: F401
