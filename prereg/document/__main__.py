"""Print the JSON schema of a report."""

import json

from prereg.document.report import RunReport

print(json.dumps(RunReport.model_json_schema(), indent=1))
