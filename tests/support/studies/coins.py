"""Evidence of 6 successes in 10 tasks, with no model. That is too few for the interval rule."""

from prereg import Study, evidence

study = Study(decision_rule="point_estimate")


@evidence
def coins(lab):
    return [{"task": str(index), "condition": "toss", "success": index < 6} for index in range(10)]
