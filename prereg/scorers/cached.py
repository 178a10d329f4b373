"""The base of scorers whose grades are costly, and so are deduplicated and stored."""

import json
import sys
from abc import abstractmethod
from collections.abc import Sequence
from itertools import batched
from typing import Any

from depthwall.seeds import digest
from depthwall.versions import VERSION
from prereg.scorers.protocol import BatchScorer, Response, ScoringContext

_COMMIT_BATCH_SIZE = 500


class CachedScorer[Job](BatchScorer):
    """A job is JSON data that holds everything on which its grade depends."""

    @abstractmethod
    def create_job(self, response: Response) -> Job:
        """Also validate the item. It is called in a dry run too, before any reply is paid for."""

    @abstractmethod
    def grade_jobs(self, jobs: Sequence[Job], context: ScoringContext) -> list[dict[str, Any]]:
        """Return the record columns for each job."""

    def score_batch(self, responses: Sequence[Response], context: ScoringContext) -> Sequence[Any]:
        jobs = [self.create_job(response) for response in responses]
        if context.is_dry_run:  # the placeholder grades depend on the jobs, so that a lock covers them
            passed_flags = (digest(job)[0] < "8" for job in jobs)
            return [
                {"success": passed, "outcome": "solved" if passed else "wrong"} for passed in passed_flags
            ]
        namespace = [type(self).__name__, VERSION, sys.version_info[:2], context.unconfined]
        keys = [digest(namespace, job) for job in jobs]
        store = context.grade_cache
        grades = store.get_many("grade", keys) if store else {}
        pending_jobs = {key: job for key, job in zip(keys, jobs, strict=True) if key not in grades}
        for batch in batched(pending_jobs, _COMMIT_BATCH_SIZE, strict=False):
            results = self.grade_jobs([pending_jobs[key] for key in batch], context)
            new_grades = dict(zip(batch, map(json.dumps, results), strict=True))
            grades |= store.put_many("grade", new_grades) if store else new_grades
        return [json.loads(grades[key]) for key in keys]
