"""From items to records: the lab, the model, and the plan of a run."""
