# A gate for each new checkpoint. Copy it to .github/workflows/gate.yml in the repository of a locked study.
name: Gate
on:
  workflow_dispatch:
    inputs:
      checkpoint:
        description: A model on the Hub, as NAME or NAME@REVISION
        required: true
permissions:
  contents: write
concurrency: gate

env:
  STUDY: mine

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.14"
      - name: Install depthwall and the study's dependencies
        run: pip install -r requirements.txt
      - uses: actions/cache/restore@v4
        with:
          path: .depthwall
          key: store-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: store-
      - run: depthwall lock "$STUDY" --check
      # Only exit status 0 passes. 1 is refuted, 3 is an error, and 7 is inconclusive: the gate needs more items.
      - name: Run the study
        timeout-minutes: 330
        env:
          CHECKPOINT: ${{ inputs.checkpoint }}
        run: pytest "$STUDY" --model "$CHECKPOINT" --store .depthwall --json-report-file results/run.json
      - name: Keep the replies, so that the next run reuses the baseline's
        if: always()
        uses: actions/cache/save@v4
        with:
          path: .depthwall
          key: store-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Commit the run log, whatever the verdict
        if: ${{ !cancelled() && hashFiles('**/prereg.runs') != '' }}
        run: |
          git config user.name github-actions
          git config user.email 41898282+github-actions[bot]@users.noreply.github.com
          git add "$STUDY/prereg.runs"
          git diff --cached --quiet || (git commit -m "Log a run of the gate" && git pull --rebase && git push)
      - name: Put the verdicts in the job summary
        if: ${{ !cancelled() }}
        run: |
          depthwall report results/run.json -o results/report.md
          grep -v '^!\[' results/report.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: results
          path: results
